"""Build the notebooks from their percent sources: `python -m tools.build_notebooks [NAME...]`.

Run it from the checkout's root. NAME is part of a path, such as `notebooks/03` or `05`.
With `--text-only` nothing is run: a notebook whose code is unchanged keeps its outputs.
"""

import argparse
import hashlib
import json
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from graphclinic.course.kernel import KERNEL_NAME, kernel_environment
from graphclinic.course.manifest import GUIDES, UNITS, units_numbered
from graphclinic.course.notebook_run import own_code_cells
from graphclinic.errors import ClinicError
from graphclinic.exercises.sheets import Sheet
from graphclinic.faults import faults
from graphclinic.faults.sections import section_of
from graphclinic.notebook_files import read_notebook
from graphclinic.paths import WORKSPACE_VARIABLE, write_whole
from tools import navigation
from tools.lab_sources import read_lab
from tools.lesson_sources import read_lesson
from tools.section_index import teaching_cell_id, write_index


@dataclass(frozen=True)
class Target:
    path: Path
    notebook: NotebookNode  # without outputs
    executed: bool
    sheet: Sheet | None = None  # a lab's texts, which the package needs too


def _link(name: str) -> str:
    """For a unit's number or a fault's id."""
    if name.isdigit():
        (unit,) = units_numbered(int(name))
        return navigation.number_link(unit)
    fault, section = faults()[name], section_of(name)
    return f"[Lesson {fault.lesson}]({section.link})" if section else f'`explain("{name}")`'


def finished(cells: list[NotebookNode]) -> NotebookNode:
    """A notebook whose cell ids follow from the text, so that an edit changes one id.

    A cell that teaches faults is named after the first of them, because links lead to its id.
    """
    seen: Counter[str] = Counter()
    for cell in cells:
        seen[cell.source] += 1
        cell.id = hashlib.sha256(f"{seen[cell.source]}{cell.source}".encode()).hexdigest()[:12]
        if cell.metadata.get("teaches"):
            cell.id = teaching_cell_id(cell)
        cell.metadata.pop("lines_to_next_cell", None)
    kernelspec = {"name": KERNEL_NAME, "display_name": "Python 3", "language": "python"}
    metadata = {"kernelspec": kernelspec, "language_info": {"name": "python"}}
    return nbformat.v4.new_notebook(cells=cells, metadata=metadata)


def sheet_file(root: Path, sheet: Sheet) -> tuple[Path, str]:
    """Where a lab's texts are stored, and what that file should hold."""
    path = root / "utils" / "graphclinic" / "exercises" / "labs" / f"{sheet.module}.json"
    return path, json.dumps(asdict(sheet), indent=1, ensure_ascii=False) + "\n"


def targets(root: Path, names: Sequence[str] = ()) -> Iterator[Target]:
    """Every generated notebook, or those that `names` pick, as its source says it should be."""

    def wanted(folder: str, source: Path) -> bool:
        return not names or any(name in f"{folder}/{source.stem}.ipynb" for name in names)

    units = {unit.stem: unit for unit in UNITS}
    for source in sorted((root / "notebooks" / "src").glob("*.py")):
        if not wanted("notebooks", source):
            continue
        cells = read_lesson(source)
        if source.stem in GUIDES:
            text = cells[0].source.replace("<!-- course table -->", navigation.course_table())
            text = text.replace("<!-- route table -->", navigation.route_table())
            cells[0].source = re.sub(r"\{([a-z0-9-]+)\}", lambda name: _link(name[1]), text)
        if unit := units.get(source.stem):
            heading, links = navigation.heading(unit), navigation.closing_links(unit)
            cells = [new_markdown_cell(heading), *cells, new_markdown_cell(links)]
            if not unit.has_lesson:
                cells[0].metadata.tags = ["any-device"]  # a briefing runs nothing
        yield Target(root / "notebooks" / f"{source.stem}.ipynb", finished(cells), executed=True)
    for source in sorted((root / "solutions" / "src").glob("*.py")):
        for folder, solved in (("labs", False), ("solutions", True)):
            if wanted(folder, source):
                lab = read_lab(source)
                notebook = finished(lab.solved if solved else lab.starter)
                yield Target(root / folder / f"{source.stem}.ipynb", notebook, solved, lab.sheet)


def _execute(target: Target) -> None:
    metadata = nbformat.from_dict(dict(target.notebook.metadata))
    NotebookClient(
        target.notebook,
        timeout=900,
        startup_timeout=180,
        record_timing=False,
        coalesce_streams=True,
        resources={"metadata": {"path": str(target.path.parent)}},
    ).execute()
    for cell in target.notebook.cells:
        if cell.cell_type == "code":  # a progress display ends empty, and only a slow run has one
            cell.outputs = [each for each in cell.outputs if each.get("data") != {}]
    target.notebook.metadata = metadata


def _keep_outputs(target: Target) -> None:
    cells = own_code_cells(target.notebook)
    stored = own_code_cells(read_notebook(target.path)) if cells else []
    if [cell.source for cell in cells] != [cell.source for cell in stored]:
        raise ClinicError(f"The code of {target.path} has changed. Build it without --text-only.")
    for cell, old in zip(cells, stored, strict=True):
        cell.outputs, cell.execution_count = old.outputs, old.execution_count


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--text-only", action="store_true")
    options = parser.parse_args(arguments)
    if Path("notebooks", "src").is_dir():
        write_index(Path())  # first, because the notebooks store links that come from it
    chosen = list(targets(Path(), options.names))
    if not chosen:
        print("No notebook source matches. Run this from the checkout's root.", file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(kernel_environment(Path(folder)))
        os.environ[WORKSPACE_VARIABLE] = folder  # no stored output shows the builder's progress
        for target in chosen:
            print(target.path, flush=True)
            target.path.parent.mkdir(exist_ok=True)
            if target.sheet:
                path, text = sheet_file(Path(), target.sheet)
                write_whole(path, text.encode())
            if target.executed and options.text_only:
                _keep_outputs(target)
            elif target.executed:
                _execute(target)
            nbformat.write(target.notebook, target.path)
    return 0


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
