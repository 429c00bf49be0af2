"""Reading a lesson's source: its answers and questions are folded, and so is its plotting."""

import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import jupytext
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from graphclinic.errors import ClinicError
from graphclinic.markup import prose

_VERDICT = "with try_it("
# These answers to a Try it are for the tests alone. Learners never see them.
_TEST_ONLY = ("other-answer", "wrong-answer")
_HEADING = re.compile(r"(#{2,}) (.+)")
_CHOICE = re.compile(r"^- \[([ x])\] ", re.MULTILINE)


@dataclass(frozen=True)
class TryIt:
    """A Try it cell, and that same cell with each of its answers put in."""

    starter: str
    right: list[str]  # the answer that the lesson prints comes first
    wrong: list[str]


def tagged(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def _folded_answer(cell: NotebookNode) -> NotebookNode:
    code = f"```python\n{cell.source}\n```"
    return new_markdown_cell(f"<details><summary>Answer</summary>\n\n{code}\n\n</details>")


def _question(cell: NotebookNode) -> NotebookNode:
    """Each choice unfolds to its verdict. That needs no script, so it works in every viewer."""
    question, *parts = _CHOICE.split(cell.source)
    marks, texts = parts[::2], [" ".join(text.split()) for text in parts[1::2]]
    if marks.count("x") != 1 or len(marks) < 2 or not all(" :: " in text for text in texts):
        raise ClinicError(
            f"{question.strip()!r} needs one [x], other choices, and ' :: why' in each"
        )
    blocks = [f"**Question.** {question.strip()}"]
    for letter, mark, text in zip("ABCDE", marks, texts, strict=False):
        choice, reason = text.split(" :: ")
        summary = f"<summary>{letter}. {prose(choice)}</summary>"
        verdict = "**✓ Right.**" if mark == "x" else "**✗ No.**"
        blocks.append(f"<details>{summary}\n\n{verdict} {reason}\n\n</details>")
    return new_markdown_cell("\n\n".join(blocks), metadata=cell.metadata)


def _folded_plot(cell: NotebookNode) -> NotebookNode:
    # JupyterLab, Colab and the book each have their own word for it.
    cell.metadata |= {"jupyter": {"source_hidden": True}, "cellView": "form"}
    cell.metadata["tags"].append("hide-input")
    return cell


def _as_read(cell: NotebookNode) -> NotebookNode:
    shapers = {"answer": _folded_answer, "question": _question, "plot": _folded_plot}
    return next((shape(cell) for tag, shape in shapers.items() if tagged(cell, tag)), cell)


def _is_test_only(cell: NotebookNode) -> bool:
    return any(tagged(cell, tag) for tag in _TEST_ONLY)


def source_cells(source: Path) -> list[NotebookNode]:
    """The cells as the author wrote them."""
    return list(jupytext.read(source, fmt="py:percent").cells)


def read_lesson(source: Path) -> list[NotebookNode]:
    """The cells as a learner sees them."""
    return [_as_read(cell) for cell in source_cells(source) if not _is_test_only(cell)]


def main_path(cells: list[NotebookNode]) -> list[NotebookNode]:
    """The cells outside every section whose heading ends in "(optional)"."""
    kept, optional_level = [], None
    for cell in cells:
        if cell.cell_type == "markdown" and (heading := _HEADING.match(cell.source)):
            level = len(heading[1])
            if optional_level is None or level <= optional_level:
                optional_level = level if heading[2].endswith("(optional)") else None
        if optional_level is None:
            kept.append(cell)
    return kept


def try_its(source: Path) -> list[TryIt]:
    cells = source_cells(source)
    found = []
    for place, cell in enumerate(cells):
        if not tagged(cell, "try-it"):
            continue
        following = cells[place + 1 :]
        if _VERDICT not in cell.source or not (following and tagged(following[0], "answer")):
            raise ClinicError(
                f"{source.name}: a Try it needs `{_VERDICT}` and then its answer cell"
            )
        verdict = cell.source[cell.source.index(_VERDICT) :]
        right, wrong = [], []
        for answer in [following[0], *takewhile(_is_test_only, following[1:])]:
            kind = wrong if tagged(answer, "wrong-answer") else right
            kind.append(f"{answer.source}\n\n\n{verdict}")
        found.append(TryIt(cell.source, right, wrong))
    return found
