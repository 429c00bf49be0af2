"""A page for each student, and the class's page with its chart."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from graphclinic.exercises.sheets import find_task
from graphclinic.grading.marks import Mark, Result
from graphclinic.grading.syllabus import exercise_numbers
from graphclinic.markup import render
from graphclinic.notebook import COLOURS, figure
from graphclinic.paths import write_whole

_NOT_TRIED = ("not attempted", "not submitted", "missing")
_OPENING = '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><title>'
_DEVICES = {"con", "prn", "aux", "nul", *(f"{p}{n}" for p in ("com", "lpt") for n in range(10))}


def _has_title(page: Path, title: str) -> bool:
    """Whether this release or an earlier one wrote the page."""
    opening = f"{_OPENING}{title}".encode()
    with suppress(OSError), page.open("rb") as file:
        return file.read(len(opening)) == opening
    return False


def is_feedback_folder(folder: Path) -> bool:
    return _has_title(folder / "index.html", "The class")


def _write(path: Path, template: str, **values: object) -> None:
    html = render(f"grading/templates/{template}", score=_score, title_of=_title, **values)
    write_whole(path, html.encode("utf-8", "replace"))


def _score(marks: Sequence[Mark]) -> str:
    return f"{sum(m.points for m in marks)} of {sum(m.max_points for m in marks)}"


def _title(exercise: str) -> str:
    return f"{exercise_numbers()[exercise]} {find_task(exercise)[1].title}"


def _feedback(mark: Mark) -> str:
    """Without the check's first line, which says what the row says."""
    text = re.sub(rf"\A\S+ {re.escape(mark.exercise)}: [a-z ]+\.\s*", "", mark.feedback)
    return text.replace("\n  ", "\n")


def _page_names(results: Sequence[Result]) -> list[str]:
    """Safe on every file system, and distinct even where case is ignored."""
    taken, names = {"index", *_DEVICES}, []
    for result in results:
        stem = name = re.sub(r"[^\w-]+", "_", result.student).strip("_-")[:50] or "student"
        copies = 1
        while name.casefold() in taken:
            copies += 1
            name = f"{stem}-{copies}"
        taken.add(name.casefold())
        names.append(f"{name}.html")
    return names


def _tally(marks: Sequence[Mark]) -> tuple[int, int, int]:
    right = sum(mark.points for mark in marks)
    idle = sum(mark.status in _NOT_TRIED for mark in marks)
    return right, len(marks) - right - idle, idle


def _chart(tallies: dict[str, tuple[int, int, int]], path: Path) -> None:
    fig, ax = figure(size=(5.5, 1.4 + 0.3 * len(tallies)))
    kinds = [
        ("right", "right", ""),
        ("tried, not right", "wrong", "//"),
        ("not tried", "muted", ".."),
    ]
    for part, (label, colour, hatch) in enumerate(kinds):
        widths = [tally[part] for tally in tallies.values()]
        lefts = [sum(tally[:part]) for tally in tallies.values()]
        style = {"color": COLOURS[colour], "hatch": hatch, "edgecolor": "white"}
        ax.barh(list(tallies), widths, left=lefts, label=label, **style)
    ax.set(xlabel="students", ylim=(len(tallies) - 0.5, -0.5))
    ax.xaxis.get_major_locator().set_params(integer=True)
    fig.legend(loc="outside upper center", ncols=3, frameon=False)
    fig.savefig(picture := BytesIO(), format="png")
    write_whole(path, picture.getvalue())


def _ease(marks: Sequence[Mark]) -> tuple[float, int]:
    """Among those who tried. What nobody tried is not known to be hard, and comes last."""
    right, wrong, _ = _tally(marks)
    return right / (right + wrong) if right + wrong else 2, -wrong


def _hardest_first(results: Sequence[Result]) -> dict[str, list[Mark]]:
    """The class's marks for each exercise."""
    marks = defaultdict(list)
    for result in results:
        for mark in result.marks:
            if mark.lab and mark.status != "not graded":
                marks[mark.exercise].append(mark)
    order = sorted(marks, key=lambda name: (_ease(marks[name]), exercise_numbers()[name]))
    return {name: marks[name] for name in order}


def _causes(marks: Sequence[Mark]) -> Counter[str]:
    return Counter(mark.likely_cause for mark in marks if mark.likely_cause)


def write_pages(results: Sequence[Result], doubts: Sequence[str], folder: Path) -> None:
    pages = dict(zip(_page_names(results), results, strict=True))
    for page in folder.glob("*.html"):
        if page.name not in pages and _has_title(page, "Feedback for "):
            page.unlink()  # its student has another name now
    for name, result in pages.items():
        _write(folder / name, "student.html", result=result, feedback=_feedback)
    if exercises := _hardest_first(results):
        numbers = exercise_numbers()
        _chart({numbers[name]: _tally(exercises[name]) for name in exercises}, folder / "chart.png")
    else:
        (folder / "chart.png").unlink(missing_ok=True)
    values = {"pages": pages, "doubts": doubts, "exercises": exercises}
    _write(folder / "index.html", "index.html", tally=_tally, causes=_causes, **values)
