"""The learner's own copy of the course."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import nbformat
from filelock import FileLock

from graphclinic.course.manifest import is_lesson
from graphclinic.errors import ClinicError
from graphclinic.notebook_files import read_notebook
from graphclinic.paths import STATE_FOLDER, course_notebooks, write_whole

UPDATES_FOLDER = "updates"
_FORMAT = 1


@dataclass
class Changes:
    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    # Changed by the learner and by an upgrade: the new version is under updates/.
    outdated: list[str] = field(default_factory=list)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _for_a_learner(source: Path) -> bytes:
    """A lesson loses its outputs, which would answer each Predict before anything is run."""
    if not is_lesson(source):
        return source.read_bytes()
    notebook = read_notebook(source)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return f"{nbformat.writes(notebook)}\n".encode()


def _read_record(path: Path) -> dict[str, str]:
    """The digest of each file as we last wrote it."""
    if not path.exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > _FORMAT:
            raise ClinicError(f"{path} is from a newer graphclinic; upgrade to open this workspace")
        if stored["format"] == _FORMAT and isinstance(stored["files"], dict):
            return stored["files"]
    except (ValueError, KeyError, TypeError):
        pass
    raise ClinicError(
        f"{path} is damaged. Delete it and start again: your notebooks and progress are kept."
    )


def _place(workspace: Path, name: str, content: bytes, record: dict[str, str]) -> str:
    """Write a file unless what is there is the learner's, and say what happened."""
    path = workspace / name
    if not os.path.lexists(path):
        outcome = "added"
    elif path.is_symlink() or not path.is_file():
        return "kept"
    elif (present := path.read_bytes()) == content:
        outcome = "current"
    elif _digest(present) == record.get(name):
        outcome = "updated"
    else:
        return "kept"
    if outcome != "current":
        write_whole(path, content)
    record[name] = _digest(content)
    return outcome


def prepare_workspace(workspace: Path, course: Path) -> Changes:
    """Add what is missing and renew what is untouched. Nothing else is written over or deleted."""
    if workspace.exists() and not workspace.is_dir():
        raise ClinicError(f"{workspace} is a file; a workspace needs a folder")
    state = workspace / STATE_FOLDER
    state.mkdir(parents=True, exist_ok=True)
    changes = Changes()
    with FileLock(state / "files.lock"):
        record = _read_record(state / "files.json")
        try:
            for source in course_notebooks(course):
                name, content = source.relative_to(course).as_posix(), _for_a_learner(source)
                outcome = _place(workspace, name, content, record)
                if outcome == "added":
                    changes.added.append(name)
                elif outcome == "updated":
                    changes.updated.append(name)
                elif outcome == "kept" and record.get(name) != _digest(content):
                    _place(workspace, f"{UPDATES_FOLDER}/{name}", content, record)
                    changes.outdated.append(name)
        finally:
            text = json.dumps({"format": _FORMAT, "files": record}, indent=1, sort_keys=True)
            write_whole(state / "files.json", text.encode())
    return changes
