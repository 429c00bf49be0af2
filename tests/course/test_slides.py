"""Which cells become slides, and how the decks behave in a browser."""

import base64
import io
import zipfile

import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from PIL import Image
from playwright.sync_api import sync_playwright

from graphclinic.course.manifest import LESSONS
from graphclinic.course.slides import export_slides
from graphclinic.course.slides.export import write_decks
from graphclinic.course.wheel import pack_wheel
from graphclinic.errors import ClinicError
from graphclinic.notebook_files import read_notebook
from graphclinic.paths import course_root
from tools.slide_pictures import find_chromium, measure_slides, open_deck, picture_deck

FULL_LINE = "x = " + "1" * 96


def text(source, *tags):
    return new_markdown_cell(source, metadata={"tags": list(tags)})


def code(source, *tags, outputs=()):
    return new_code_cell(source, metadata={"tags": list(tags)}, outputs=list(outputs))


def printed(words):
    return [new_output("stream", name="stdout", text=words)]


def shown(html):
    return [new_output("display_data", {"text/html": html})]


def figure(alt, size=(700, 320)):
    """The two outputs that `notebook.figures.show` makes."""
    png = io.BytesIO()
    Image.new("RGB", size).save(png, "png")
    picture = {"image/png": base64.b64encode(png.getvalue()).decode()}
    return [
        new_output("display_data", picture, metadata={"image/png": {"alt": alt}}),
        new_output("display_data", {"text/html": f"<p>{alt}</p>", "text/plain": alt}),
    ]


def answer(words):
    return f"<details><summary>Answer</summary>\n\n{words}\n\n</details>"


def deck_of(folder, *cells):
    metadata = {"language_info": {"name": "python"}}
    lesson = new_notebook(cells=[text("# Title\n\nGoals."), *cells], metadata=metadata)
    (deck,) = write_decks({"01_name": lesson}, folder)
    return deck


def slides_in(deck):
    return BeautifulSoup(deck.read_text(encoding="utf-8"), "html.parser").select("section")


def words_on(deck):
    return [" ".join(slide.get_text(" ").split()) for slide in slides_in(deck)]


def test_tags_choose_the_cells_and_each_slide_has_its_sections_heading(tmp_path):
    deck = deck_of(
        tmp_path,
        text("## First\n\nNot tagged."),
        code("both", "slide", outputs=printed("<out>\n")),
        code("untagged"),
        code("only_code", "same-slide", "slide-code-only", outputs=printed("hidden\n")),
        text("### Second\n\nSee [lesson 6](06_name.ipynb).", "slide"),
        code("hidden", "same-slide", "slide-output-only", outputs=printed("only_output\n")),
        text("## Third\n\nMore.", "same-slide"),
        code("# comment", "slide"),
    )
    assert words_on(deck) == [
        "Title Goals.",
        "First both <out> only_code",
        "Second See lesson 6. only_output Third More.",
        "Third # comment",
    ]
    assert "ipynb" not in deck.read_text(encoding="utf-8")


def test_a_plot_shows_only_its_figure_with_alt_text_and_one_caption(tmp_path):
    alt = 'A "rising" curve.'
    deck = deck_of(
        tmp_path,
        code("draw", "slide", "plot", outputs=printed("noise\n") + figure(alt)),
        code("draw", "slide", outputs=figure(alt)),
    )
    assert words_on(deck)[1:] == [f"Title {alt}", f"Title draw {alt}"]
    assert [slide.img["alt"] for slide in slides_in(deck)[1:]] == [alt, alt]


def test_failures_and_fixes_are_labelled(tmp_path):
    tags = [["failure:a"], ["fix:a"], ["failure:b", "failure:c", "fix:a"], []]
    deck = deck_of(tmp_path, *(code("x", "slide", *each) for each in tags))
    labels = [[b.text for b in slide.select(".labels b")] for slide in slides_in(deck)[1:]]
    assert labels == [["Broken"], ["Fixed"], ["Fixed", "Broken"], []]


def test_no_label_answers_a_prediction(tmp_path):
    cells = [code("x", "slide", "failure:a"), text("**Predict.**", "same-slide", "predict")]
    assert not slides_in(deck_of(tmp_path, *cells))[1].select(".labels b")


def test_only_short_prose_is_set_in_large_type(tmp_path):
    cells = [text("A rule.", "slide"), text("- A rule.\n" * 15, "slide"), code("x", "slide")]
    classes = [slide.get("class") for slide in slides_in(deck_of(tmp_path, *cells))]
    assert classes == [None, ["large-type"], None, None]


def test_the_wheel_for_colab_does_not_carry_reveal_js():
    names = zipfile.ZipFile(io.BytesIO(pack_wheel()[1])).namelist()
    assert [name for name in names if "reveal" in name] == []


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    export_slides(folder)
    return folder


def test_the_export_has_the_licence_and_overwrites_nothing(exported):
    assert "Hakim El Hattab" in (exported / "reveal.js" / "LICENSE").read_text(encoding="utf-8")
    version = (exported / "reveal.js" / "VERSION").read_text(encoding="utf-8").strip()
    assert version in (exported / "reveal.js" / "reveal.js").read_text(encoding="utf-8")
    with pytest.raises(ClinicError, match="nothing is overwritten"):
        export_slides(exported)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := find_chromium()):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    with browser.new_page(offline=True) as page:
        yield page


@pytest.mark.parametrize("stem", [unit.stem for unit in LESSONS])
def test_every_slide_fits_and_nothing_is_loaded_from_outside_the_folder(stem, exported, page):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    slides = list(measure_slides(page, exported / f"{stem}.html"))
    cells = read_notebook(course_root() / "notebooks" / f"{stem}.ipynb").cells
    assert len(slides) == 1 + sum("slide" in cell.metadata.get("tags", []) for cell in cells)
    assert [str(slide) for slide in slides if slide.overflows] == []
    assert {url for url in requested if not url.startswith("data:")} == {
        (exported / name).as_uri()
        for name in (f"{stem}.html", "reveal.js/reveal.js", "reveal.js/reveal.css")
    }


def test_arrow_keys_move_and_a_click_unfolds_an_answer(tmp_path, page):
    cells = [text(answer("Twice."), "slide"), code("def f(x): ...", "slide")]
    open_deck(page, deck_of(tmp_path, *cells))
    page.keyboard.press("ArrowRight")
    assert not page.get_by_text("Twice.").first.is_visible()
    page.locator("section summary").click()
    assert page.get_by_text("Twice.").first.is_visible()
    numbers = []
    for key in ("ArrowRight", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
        numbers.append("".join(page.locator(".slide-number").inner_text().split()))
    assert numbers == ["3/3", "2/3", "1/3"]
    colours = page.locator(".highlight span").evaluate_all(
        "spans => spans.map(span => getComputedStyle(span).color)"
    )
    assert len(set(colours)) >= 3


def test_a_slide_holds_24_full_lines_or_a_figure_with_two(tmp_path, page):
    deck = deck_of(
        tmp_path,
        code("\n".join([FULL_LINE] * 18), "slide", "fix:a", outputs=printed(f"{FULL_LINE}\n" * 6)),
        text("\n".join(["- A rule."] * 8) + "\n\n" + "<br>".join(["Prose."] * 16), "slide"),
        text("A rule in large type.\n\n" * 14, "slide"),
        code("draw", "slide", "plot", outputs=figure("A caption.")),
        text("One line.\n\nAnother line.", "same-slide"),
    )
    assert [str(slide) for slide in measure_slides(page, deck) if slide.overflows] == []


def test_the_measurement_finds_slides_that_are_too_tall_or_too_wide(tmp_path, page):
    too_tall = [
        code("x\n" * 30, "slide"),
        text(answer("A line.\n\n" * 30), "slide"),  # only when it is unfolded
        code("draw", "slide", "plot", outputs=figure("Tall.", (400, 700))),
        code("x", "slide", outputs=shown('<div style="height:9px;overflow:hidden">Cut.</div>')),
    ]
    too_wide = [
        code(FULL_LINE + "11111", "slide"),
        code("draw", "slide", "plot", outputs=figure("Wide.", (1300, 200))),
        code("x", "slide", outputs=shown(f'<p style="overflow:auto"><nobr>{"w" * 200}</nobr></p>')),
    ]
    _, *slides = picture_deck(page, deck_of(tmp_path, *too_tall, *too_wide))
    found = [(slide.extra_height > 0, slide.extra_width > 0) for slide in slides]
    assert found == [(True, False)] * len(too_tall) + [(False, True)] * len(too_wide)
    assert len(list(tmp_path.glob("*.png"))) == 2
