"""Reading a submitted notebook for its text alone, and telling which labs it holds."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphclinic.decoding import decode
from graphclinic.exercises.sheets import Sheet, Task, sheets
from graphclinic.notebook_files import NotANotebook, parse_notebook

_LARGEST = 200 * 2**20


@dataclass(frozen=True)
class Submission:
    code: tuple[str, ...]
    prose: str
    author: str = ""  # the account that ran most of its cells, which Colab records


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise NotANotebook("It cannot be read as a file.")
    if path.stat().st_size > _LARGEST:
        raise NotANotebook("It is larger than 200 MB.")
    with path.open("rb") as file:
        content = file.read(4096)
        if b"{" in content or not content.strip():  # spares reading a student's data
            content += file.read()
    if not content.strip():
        raise NotANotebook("It is empty.")
    return content


def _author(cells: list[Any]) -> str:
    accounts: Counter[str] = Counter()
    for cell in cells:
        with suppress(LookupError, TypeError):
            accounts[str(cell["metadata"]["executionInfo"]["user"]["displayName"])] += 1
    return "".join(filter(str.isprintable, max(accounts, key=accounts.__getitem__, default="")))


def read_submission(path: Path) -> Submission:
    """Metadata, ids and outputs play no part in a mark."""
    cells = parse_notebook(decode(_content(path)).text).cells
    code: list[str] = []
    prose: list[str] = []
    for cell in cells:
        text = cell.source.replace("\r\n", "\n")
        text = text.encode("utf-8", "replace").decode()  # JSON allows half a surrogate pair
        (prose if cell.cell_type in ("markdown", "raw") else code).append(text)
    return Submission(tuple(code), "\n".join(prose), _author(cells))


def defines(source: str, task: Task) -> bool:
    """By the look of it, so that a cell with a syntax error counts too."""
    pattern = rf"^\s*(def|class)\s+{task.answer}\b|^{task.answer}\s*=[^=]"
    return re.search(pattern, source, re.MULTILINE) is not None


def labs_in(submission: Submission) -> list[Sheet]:
    """By content. One shared function name counts only where there is nothing better to go by."""
    code, certain, possible = "\n".join(submission.code), [], []
    for sheet in sheets():
        names = sum(defines(code, task) for task in sheet.tasks)
        checked = any(re.search(rf"check\(\s*['\"]{task.id}['\"]", code) for task in sheet.tasks)
        if checked or names > 1 or f"# Lab {sheet.number}: {sheet.title}" in submission.prose:
            certain.append(sheet)
        elif names and not re.search(r"^# Lesson \d", submission.prose, re.MULTILINE):
            possible.append(sheet)
    return certain or possible
