"""One notebook to be run, with the files that go beside it, and the process that marks it."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from importlib import metadata
from pathlib import Path, PureWindowsPath

from graphclinic.grading.archives import Parts
from graphclinic.grading.inventory import File
from graphclinic.grading.marks import Limits, Mark, Outcome
from graphclinic.grading.students import Class, Student
from graphclinic.grading.syllabus import Syllabus
from graphclinic.paths import WORKSPACE_VARIABLE
from graphclinic.processes import Child

_LARGEST_COMPANION = 20 * 2**20


@cache
def _fingerprint() -> str:
    """Of the checks and of what runs them. A checkout's version number would not tell."""
    package, digest = Path(__file__).parents[1], hashlib.sha256(sys.version.encode())
    for path in sorted([*package.rglob("*.py"), *package.glob("exercises/**/*.json")]):
        digest.update(path.read_bytes())
    installed = sorted(f"{each.name} {each.version}" for each in metadata.distributions())
    digest.update(repr(installed).encode())  # a student's import may have begun to work
    return digest.hexdigest()


def _digest(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


@dataclass(frozen=True, eq=False)
class Job:
    file: File
    syllabus: Syllabus
    companions: dict[Parts, Path]  # by their place beside the notebook
    order: dict[str, object]
    key: str  # the same only where everything that a mark depends on is the same

    def ungraded(self, reason: str) -> Outcome:
        tasks = [(lab, task) for lab, tasks in self.syllabus.items() for task in tasks]
        return Outcome([Mark(lab.stem, task.id, "not graded", reason) for lab, task in tasks])


def _companions(notebook: File, student: Student, found: Class) -> dict[Parts, Path]:
    """The student's other files and the shared ones, under the names that the student knows."""

    def place(file: File) -> Parts:
        stamp = found.stamps.get(file)
        if stamp is None or stamp.depth < len(file.parts) - 1:
            return file.parts
        return *file.parts[:-1], file.parts[-1].removeprefix(stamp.prefix)

    def same_upload(file: File) -> bool:
        ours, theirs = found.stamps.get(notebook), found.stamps.get(file)
        return bool(ours and theirs and ours.prefix == theirs.prefix)

    home, companions = notebook.parts[:-1], {}
    for file in [*found.unowned, *sorted(student.files, key=same_upload)]:
        stamp, parts = found.stamps.get(file), place(file)[len(home) :]
        if file.kind != "plain" or not file.path or file.parts[: len(home)] != home:
            continue
        if (stamp and stamp.is_receipt(file)) or not file.path.is_file():
            continue
        if file.path.stat().st_size > _LARGEST_COMPANION:
            continue
        if any(part.strip(". ") == "" or PureWindowsPath(part).anchor for part in parts):
            continue
        companions[parts] = file.path
        if stamp and stamp.platform == "Canvas":  # it calls a second upload helper-1.py
            companions[*parts[:-1], re.sub(r"-\d+(?=\.\w+$)", "", parts[-1])] = file.path
    return companions


def jobs_of(student: Student, found: Class, syllabus: Syllabus, limits: Limits) -> list[Job]:
    jobs = []
    for file in student.files:
        set_here = {lab: syllabus[lab] for lab in file.labs if lab in syllabus}
        if not set_here or not file.submission:
            continue
        companions = _companions(file, student, found)
        exercises = [task.id for tasks in set_here.values() for task in tasks]
        order = {"code": file.submission.code, "exercises": exercises, "limits": asdict(limits)}
        beside = sorted((place, _digest(path)) for place, path in companions.items())
        key = hashlib.sha256(json.dumps([order, beside, _fingerprint()]).encode()).hexdigest()
        jobs.append(Job(file, set_here, companions, dict(order), key))
    return jobs


def run_job(job: Job, scratch: Path, stop: threading.Event) -> Outcome:
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "copy").mkdir()
        for place, path in job.companions.items():
            with suppress(OSError):  # then the cell that needs it says so
                copy = folder.joinpath("copy", *place)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
        order = json.dumps({**job.order, "grader": os.getpid()})
        (folder / "job.json").write_text(order, encoding="utf-8")
        status, printed = Child.run(
            [sys.executable, "-P", "-m", "graphclinic.grading.marker", str(folder)],
            meanwhile=stop.is_set,
            cwd=folder / "copy",
            env={**os.environ, WORKSPACE_VARIABLE: str(folder), "TMPDIR": str(folder)},
            # In a group of its own, so that Ctrl+C cannot pass for a crash of the student's.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        if status is None:
            return job.ungraded("Grading was stopped.")
        try:
            return Outcome.from_json(json.loads((folder / "marks.json").read_bytes()))
        except (OSError, ValueError):
            last_line = printed.strip().rpartition("\n")[2] or "its process was ended"
            return job.ungraded(f"Grading this notebook failed: {last_line}")
