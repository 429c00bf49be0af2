"""The built pages, read as HTML."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup

from graphclinic.course.manifest import LESSONS, PARTS
from graphclinic.faults import faults
from graphclinic.faults.sections import NO_LESSON, section_of
from graphclinic.report.examples import how_it_fails, script

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def pages(site):
    return {
        path: BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")
        for path in site.rglob("*.html")
    }


def test_nothing_is_loaded_from_elsewhere_and_no_link_is_broken(pages):
    for path, page in pages.items():
        for tag in page.select("script[src], link[href], img[src], a[href]"):
            target = urlsplit(tag.get("src") or tag["href"])
            if target.netloc:
                assert tag.name == "a", f"{path.name} loads {target.geturl()}"
            elif target.path and target.scheme != "data":
                assert (path.parent / unquote(target.path)).exists(), f"{path.name}: {target.path}"


def test_every_link_to_a_section_of_a_lesson_finds_it(pages):
    links = [(path, tag["href"]) for path, page in pages.items() for tag in page.select("a[href]")]
    links = [(path, link) for path, link in links if re.search(r"\b\d\d_\w+\.html#.", link)]
    assert len(links) > 30
    for path, link in links:
        file, anchor = link.split("#")
        assert pages[(path.parent / file).resolve()].find(id=anchor), f"{path.name}: {link}"


def test_the_id_of_each_teaching_cell_is_directly_before_its_heading(site, pages):
    checked = set()
    for lesson in LESSONS:
        page = pages[site / "notebooks" / f"{lesson.stem}.html"]
        for cell in nbformat.read(ROOT / "notebooks" / f"{lesson.stem}.ipynb", 4).cells:
            if cell.metadata.get("teaches"):
                (anchor,) = page.find_all(id=cell.id)
                heading = anchor.find_next(string=re.compile(r"\S")).find_parent(["h2", "h3", "h4"])
                written = cell.source.splitlines()[0]
                assert heading, f"{lesson.stem}: {cell.id}"
                assert re.findall(r"\w+", heading.get_text()) == re.findall(r"\w+", written)
                checked.add((f"{lesson.stem}.ipynb", cell.id))
    linked = {(each.notebook, each.cell_id) for each in map(section_of, faults()) if each}
    assert linked and linked <= checked


def test_the_sidebar_groups_the_lessons_and_briefings_by_part(site, pages):
    captions = pages[site / "index.html"].select(".sidebar-tree .caption")
    groups = [
        (caption.get_text(), [link["href"] for link in caption.find_next("ul").select("a")])
        for caption in captions
    ]
    expected = [
        (part.title, [f"notebooks/{unit.stem}.html" for unit in part.units]) for part in PARTS
    ]
    assert groups[: len(PARTS)] == expected


def test_every_fault_has_a_listed_page_with_its_exact_messages(pages):
    index = {path.stem: page for path, page in pages.items() if path.parent.name == "errors"}
    lists = (index["by-message"], index["by-symptom"])
    linked = {link["href"] for page in lists for link in page.select("article a")}
    for fault in faults().values():
        text = index[fault.id].article.get_text()
        assert all(message in text for message in fault.messages), fault.id
        assert f"{fault.id}.html" in linked


def test_every_figure_has_its_description(pages):
    figures = [image for page in pages.values() for image in page.select(".cell_output img")]
    assert figures
    assert all(" " in image["alt"] for image in figures)


def test_findings_in_lessons_lead_to_their_pages(site, pages):
    lesson = pages[site / "notebooks" / f"{LESSONS[0].stem}.html"]
    assert lesson.select('.cell_output a[href="../errors/int64-slice-index.html"]')


def test_a_fault_page_has_whole_scripts_and_only_a_lesson_that_teaches_it(site, pages):
    for fault in faults().values():
        article = pages[site / "errors" / f"{fault.id}.html"].article
        links = [link["href"] for link in article.select("a[href*='notebooks/']")]
        if section := section_of(fault.id):
            assert links == [f"../notebooks/{Path(section.notebook).stem}.html#{section.cell_id}"]
        else:
            assert links == [], fault.id
        assert (NO_LESSON in article.get_text()) == (section is None), fault.id
        if fault.broken:
            shown = [block.get_text() for block in article.select(".highlight-python pre")]
            assert shown == [script(fault, fault.broken), script(fault, fault.fixed)]
            assert how_it_fails(fault) in article.get_text()


def test_each_lesson_offers_its_own_notebook(site, pages):
    for lesson in LESSONS:
        path = site / "notebooks" / f"{lesson.stem}.html"
        (link,) = pages[path].select("a.download")
        shipped = ROOT / "notebooks" / f"{lesson.stem}.ipynb"
        assert (path.parent / link["href"]).read_bytes() == shipped.read_bytes()
        assert "graphclinic start" in link.find_parent("p").get_text()
