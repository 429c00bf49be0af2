"""Writing decks: nbconvert fills our template, and reveal.js is copied beside the pages."""

import base64
import io
import textwrap
from collections.abc import Mapping
from pathlib import Path

from bs4 import BeautifulSoup
from nbconvert import SlidesExporter
from nbformat import NotebookNode
from nbformat.v4 import new_notebook
from PIL import Image

from graphclinic.course.manifest import LESSONS
from graphclinic.course.slides.selection import slide_cells
from graphclinic.notebook_files import read_notebook
from graphclinic.paths import course_root, require_unused, write_whole

WIDTH, HEIGHT = 1280, 720
_REVEAL = "reveal.js"
_FIGURE_WIDTH, _FIGURE_HEIGHT = 1150, 460  # this leaves room for a caption and a few lines
_LARGEST_ZOOM = 1.6  # a figure that is enlarged further looks blurred
_LARGE_TYPE_COLUMNS, _LARGE_TYPE_LINES = 70, 14  # what a slide safely holds in large type


def _figure_width(png: str) -> int:
    """A figure is enlarged to fill the slide. It is never shrunk."""
    width, height = Image.open(io.BytesIO(base64.b64decode(png))).size
    zoom = min(_FIGURE_WIDTH / width, _FIGURE_HEIGHT / height, _LARGEST_ZOOM)
    return round(width * max(zoom, 1))


def _remove_dead_ends(soup: BeautifulSoup) -> None:
    """Remove what cannot work on a slide."""
    for link in soup.select('a:not([href^="https://"], [href^="http://"])'):
        link.unwrap()  # it leads to a notebook
    # A slide has no room to unfold the details of an output. A folded row of a listing stays.
    for folded in reversed(soup.select(".output details:not([open])")):
        if row := folded.select_one(":scope > summary > div"):
            folded.replace_with(row)
        else:
            folded.extract()


def _enlarge_short_prose(soup: BeautifulSoup) -> None:
    """A slide that has only a little prose is easier to read across a room in large type."""
    for slide in soup.select("section:not(:first-child, :has(.code, pre, table, img, br))"):
        blocks = (" ".join(each.text.split()) for each in slide.select("p, li, summary"))
        lines = sum(len(textwrap.wrap(block, _LARGE_TYPE_COLUMNS)) for block in blocks)
        if lines <= _LARGE_TYPE_LINES:
            slide["class"] = "large-type"


def write_decks(lessons: Mapping[str, NotebookNode], folder: Path) -> list[Path]:
    """Write the deck of each lesson, given by its file name without a suffix, and reveal.js."""
    exporter = SlidesExporter(
        extra_template_basedirs=[str(Path(__file__).parent)],
        template_name="template",
        reveal_url_prefix=_REVEAL,
        reveal_width=str(WIDTH),
        reveal_height=str(HEIGHT),
        exclude_anchor_links=True,
        filters={"figure_width": _figure_width},
    )
    decks = []
    for stem, lesson in lessons.items():
        chosen = new_notebook(cells=slide_cells(lesson), metadata=lesson.metadata)
        page, _ = exporter.from_notebook_node(chosen)
        soup = BeautifulSoup(page, "html.parser")
        _remove_dead_ends(soup)
        _enlarge_short_prose(soup)
        decks.append(folder / f"{stem}.html")
        write_whole(decks[-1], str(soup).encode())
    # reveal.js is kept with the notebooks, so that the wheel in a Colab export does not carry it.
    for path in (course_root() / "utils" / _REVEAL).iterdir():
        write_whole(folder / _REVEAL / path.name, path.read_bytes())
    return decks


def export_slides(folder: Path) -> str:
    """Write one deck for each lesson to a new or empty folder, and return what to do next."""
    require_unused(folder)
    notebooks = course_root() / "notebooks"
    lessons = {unit.stem: read_notebook(notebooks / f"{unit.stem}.ipynb") for unit in LESSONS}
    decks = write_decks(lessons, folder)
    return (
        f"Wrote {len(decks)} decks to {folder}. Open one in a browser, and use the arrow keys.\n"
        f"The decks need the folder {_REVEAL} beside them, and no network."
    )
