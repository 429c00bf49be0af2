"""The labs as nbgrader assignments."""

import re
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from graphclinic.errors import ClinicError
from graphclinic.exercises.sheets import Sheet, sheets
from graphclinic.notebook_files import read_notebook
from graphclinic.paths import course_root, write_whole

_TIMEOUT = "c.Execute.timeout = 300"
_CONFIG = f"""c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "graphclinic"
# A check stops an endless answer by itself, but needs longer than nbgrader's 30 seconds.
{_TIMEOUT}
"""
_NOT_ON_A_HUB = re.compile(r"## What is left|progress\(|---\n\[Contents\]")


def _assignment(sheet: Sheet) -> NotebookNode:
    """Answer cells get no nbgrader metadata: it would erase the starter of a "solution" cell."""
    notebook = read_notebook(course_root() / "labs" / f"{sheet.stem}.ipynb")
    checks = {f'check("{task.id}", {task.answer})': task for task in sheet.tasks}
    cells = []
    for cell in notebook.cells:
        call, _, help_lines = cell.source.partition("\n")
        if task := checks.get(call):
            grading = {"schema_version": 3, "grade_id": task.id, "points": 1}
            flags = {"grade": True, "locked": True, "solution": False, "task": False}
            # nbgrader takes marks off only for an exception, hence the assert.
            test = f'assert check("{task.id}", {task.answer}, record=False), "not right yet"'
            cells.append(new_code_cell(test, id=cell.id, metadata={"nbgrader": grading | flags}))
            if help_lines:
                cells.append(new_code_cell(help_lines, id=f"{cell.id}-help"))
        elif not _NOT_ON_A_HUB.match(cell.source):
            cells.append(cell)
    notebook.cells = cells
    return notebook


def export_assignments(folder: Path) -> str:
    """Add the assignments to a course folder, write over nothing, and say what to do next."""
    if folder.exists() and not folder.is_dir():
        raise ClinicError(f"{folder} is a file; an nbgrader course needs a folder")
    lines = []
    for sheet in sheets():
        path = folder / "source" / sheet.stem / f"{sheet.stem}.ipynb"
        content = (nbformat.writes(_assignment(sheet)) + "\n").encode()
        if not path.exists():
            write_whole(path, content)
        elif path.read_bytes() != content:
            lines.append(f"Kept {path}, which differs. Move it away to get this release's.")
    config = folder / "nbgrader_config.py"
    if not config.exists():
        write_whole(config, _CONFIG.encode())
    elif _TIMEOUT.encode() not in config.read_bytes():
        lines.append(f"Kept {config}. Slow machines need this line in it: {_TIMEOUT}")
    lines.append(f"{len(sheets())} assignments are in {folder / 'source'}.")
    lines.append(f"Next, in {folder}: nbgrader generate_assignment {sheets()[0].stem}")
    return "\n".join(lines)
