"""Look at a lesson's slides: `python -m tools.slide_pictures NN DIR`.

It exports the deck of the built lesson NN to DIR, lists the slides that overflow, and writes
contact sheets of six slides each, with the answers unfolded. It needs chromium on the PATH.
"""

import argparse
import io
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps
from playwright.sync_api import Page, sync_playwright

from graphclinic.course.slides.export import HEIGHT, WIDTH, write_decks
from graphclinic.notebook_files import read_notebook
from graphclinic.paths import course_root, notebooks_in

_LINE_HEIGHT = 24
_COLUMNS, _ROWS, _TILE = 2, 3, (960, 540)
_MEASURE = """(index) => {
  Reveal.slide(index);
  const slide = Reveal.getCurrentSlide();
  slide.querySelectorAll("details").forEach((details) => (details.open = true));
  const floor = slide.getBoundingClientRect().bottom -
    parseFloat(getComputedStyle(slide).paddingBottom);
  let height = 0, width = 0;
  for (const element of slide.querySelectorAll(".heading, .heading *, .content, .content *")) {
    height = Math.max(height, element.getBoundingClientRect().bottom - floor);
    if (!element.clientWidth && !element.clientHeight) continue;  // an inline element
    // This finds both content that sticks out of a box and content that a box cuts off or scrolls.
    width = Math.max(width, element.scrollWidth - element.clientWidth);
    if (getComputedStyle(element).overflowY !== "visible")
      height = Math.max(height, element.scrollHeight - element.clientHeight);
  }
  const firstLine = (selector) => slide.querySelector(selector)?.innerText.trim().split("\\n")[0];
  return {
    heading: firstLine(".heading") ?? "",
    first_line: firstLine(".content") ?? "",
    extra_height: Math.round(height),
    extra_width: Math.round(width),
  };
}"""


@dataclass(frozen=True)
class Slide:
    number: int
    heading: str
    first_line: str
    extra_height: int  # in pixels, and 0 if the slide fits
    extra_width: int

    @property
    def overflows(self) -> bool:
        return self.extra_height > 0 or self.extra_width > 0

    def __str__(self) -> str:
        problems = []
        if self.extra_height:
            lines = self.extra_height / _LINE_HEIGHT
            problems.append(f"{self.extra_height} px ({lines:.1f} lines) too tall")
        if self.extra_width:
            problems.append(f"{self.extra_width} px too wide")
        verdict = " and ".join(problems) or "fits"
        return f"Slide {self.number} ({self.heading}: {self.first_line[:50]}): {verdict}"


def find_chromium() -> str | None:
    return shutil.which("chromium") or shutil.which("google-chrome")


def open_deck(page: Page, deck: Path) -> None:
    page.set_viewport_size({"width": WIDTH, "height": HEIGHT})
    page.goto(deck.resolve().as_uri())
    page.wait_for_function("Reveal.isReady()")


def measure_slides(page: Page, deck: Path) -> Iterator[Slide]:
    """Show each slide in turn, with its answers unfolded, and measure it."""
    open_deck(page, deck)
    for index in range(page.evaluate("Reveal.getTotalSlides()")):
        yield Slide(index + 1, **page.evaluate(_MEASURE, index))


def _contact_sheet(pictures: Sequence[Image.Image]) -> Image.Image:
    width, height = pictures[0].size
    sheet = Image.new("RGB", (_COLUMNS * width, _ROWS * height), "white")
    for index, picture in enumerate(pictures):
        row, column = divmod(index, _COLUMNS)
        sheet.paste(picture, (column * width, row * height))
    return sheet


def picture_deck(page: Page, deck: Path) -> list[Slide]:
    """Write the deck's contact sheets beside it. A slide that overflows has a red frame."""
    slides, pictures = [], []
    for slide in measure_slides(page, deck):
        picture = Image.open(io.BytesIO(page.screenshot())).resize(_TILE, Image.Resampling.LANCZOS)
        pictures.append(ImageOps.expand(picture, 4, "red" if slide.overflows else "grey"))
        slides.append(slide)
    for stale in deck.parent.glob(f"{deck.stem}_sheet[0-9][0-9].png"):
        stale.unlink()
    per_sheet = _COLUMNS * _ROWS
    for number, start in enumerate(range(0, len(pictures), per_sheet), start=1):
        path = deck.with_name(f"{deck.stem}_sheet{number:02}.png")
        _contact_sheet(pictures[start : start + per_sheet]).save(path)
        print(path)
    return slides


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lesson", metavar="NN", type=int, help="the number of the lesson")
    parser.add_argument("folder", metavar="DIR", type=Path, help="where the files are written")
    options = parser.parse_args(arguments)
    lessons = {
        path.stem: read_notebook(path)
        for path in notebooks_in(course_root() / "notebooks")
        if path.name.startswith(f"{options.lesson:02}_")
    }
    if not lessons:
        parser.error(f"there is no lesson {options.lesson}")
    if not (chromium := find_chromium()):
        parser.error("chromium is not on the PATH")
    (deck,) = write_decks(lessons, options.folder)
    with sync_playwright() as playwright:
        slides = picture_deck(playwright.chromium.launch(executable_path=chromium).new_page(), deck)
    overflowing = [slide for slide in slides if slide.overflows]
    for slide in overflowing:
        print(slide)
    print(f"Slides: {len(slides)}. Slides that overflow: {len(overflowing)}.")
    return 1 if overflowing else 0


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
