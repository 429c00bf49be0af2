"""In JupyterLab, the link of a fault opens its lesson at the section that teaches it."""

import json
import runpy
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from playwright.sync_api import expect

from graphclinic.faults import faults
from graphclinic.faults.sections import section_of
from graphclinic.paths import course_root

FIRST_HOUR = runpy.run_path(str(Path(__file__).with_name("test_first_hour.py")))
started, notebook, wait_for, run_cell, page, pytestmark = (
    FIRST_HOUR[name]
    for name in ("started", "notebook", "wait_for", "run_cell", "page", "pytestmark")
)


def position_and_heading(section):
    cells = json.loads((course_root() / "notebooks" / section.notebook).read_bytes())["cells"]
    position = [cell["id"] for cell in cells].index(section.cell_id)
    return position, cells[position]["source"][0].replace("`", "").strip("# \n")


def two_faults_far_down_in_different_lessons():
    """A link that only opened the lesson would leave their headings off the screen."""
    taught = [fault for fault in faults().values() if fault.messages and section_of(fault.id)]
    taught.sort(key=lambda fault: position_and_heading(section_of(fault.id)), reverse=True)
    return taught[0], next(fault for fault in taught if fault.lesson != taught[0].lesson)


def expect_section(page, section):
    _, heading = position_and_heading(section)
    wait_for(page, section.notebook)
    shown = notebook(page).locator(":is(h2, h3, h4)", has_text=heading)
    expect(shown.first).to_be_in_viewport()


@pytest.mark.journey
def test_a_card_and_a_markdown_link_open_their_sections(page, tmp_path):
    on_card, in_text = two_faults_far_down_in_different_lessons()
    error = f"ValueError: {on_card.messages[0]}"
    cells = [
        new_markdown_cell(f"[the section](../notebooks/{section_of(in_text.id).link})"),
        new_code_cell(f"from graphclinic import explain\nexplain({error!r})"),
    ]
    kernel = nbformat.read(course_root() / "notebooks" / "contents.ipynb", 4).metadata
    page.set_viewport_size({"width": 1200, "height": 800})

    with started(tmp_path) as address:
        (labs,) = tmp_path.glob("*/labs")
        nbformat.write(new_notebook(cells=cells, metadata=kernel), labs / "mine.ipynb")
        page.goto(urlsplit(address)._replace(path="/lab/tree/labs/mine.ipynb").geturl())
        wait_for(page, "mine")
        cards = run_cell(page, "explain")
        cards.locator(f'div:has(> b:text-is("{on_card.id}")) a').click()
        expect_section(page, section_of(on_card.id))

        # The second click finds the lesson already open, and scrolled back to its top.
        for _ in range(2):
            page.locator(".lm-DockPanel-tabBar .lm-TabBar-tab", has_text="mine").click()
            notebook(page).get_by_role("link", name="the section").click()
            expect_section(page, section_of(in_text.id))
            scrolled = notebook(page).locator(".jp-WindowedPanel-outer")
            scrolled.evaluate("panel => panel.scrollTo(0, 0)")
            expect(notebook(page).locator("h1").first).to_be_in_viewport()
