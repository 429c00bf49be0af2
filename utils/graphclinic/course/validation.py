"""Running many notebooks, with progress and a report."""

import platform
import textwrap
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat

from graphclinic.course.manifest import is_lesson
from graphclinic.course.notebook_run import Result, repeat_with_nbval, run_notebook
from graphclinic.course.packages import installed_version
from graphclinic.errors import ClinicError
from graphclinic.notebook_files import read_notebook
from graphclinic.paths import (
    course_notebooks,
    course_root,
    current_workspace,
    notebooks_in,
)
from graphclinic.tpu.hardware import require_attached

_PACKAGES = (
    *("graphclinic", "tensorflow", "tensorflow-cpu", "tensorflow-tpu", "keras", "numpy"),
    *("jax", "libtpu", "ipython", "ipykernel", "papermill", "nbval"),
)


@dataclass(frozen=True)
class Job:
    name: str
    path: Path


def _default_root() -> Path:
    workspace = current_workspace()
    return workspace if workspace and course_notebooks(workspace) else course_root()


def find_jobs(paths: Sequence[Path]) -> list[Job]:
    """The notebooks named, or in the folders named. With no name, the whole course."""
    if not paths:
        root = _default_root()
        found = [Job(path.relative_to(root).as_posix(), path) for path in course_notebooks(root)]
    else:
        found = []
        for path in paths:
            if not path.exists():
                raise ClinicError(f"{path} does not exist")
            members = (notebooks_in(path) or course_notebooks(path)) if path.is_dir() else [path]
            if not members:
                raise ClinicError(f"there are no notebooks in {path}")
            found += [Job(member.as_posix(), member.resolve()) for member in members]
    if not found:
        raise ClinicError("there are no notebooks to validate")
    return list({job.path: job for job in found}.values())


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "system": platform.platform()}
    return found | {name: version for name in _PACKAGES if (version := installed_version(name))}


def _describe(result: Result) -> str:
    if result.status == "passed":
        return f"passed in {result.seconds:.0f} s"
    place = f" at code cell {result.cell}" if result.cell else ""
    return f"{result.status.upper()}{place}\n{textwrap.indent(result.problem or '', '    ')}"


def _folder_to_run_in(job: Job) -> Path | None:
    """A notebook may read the files beside it, but must not write among the shipped ones."""
    return None if job.path in course_notebooks(course_root()) else job.path.parent


def _keep(job: Job, result: Result, folder: Path) -> str | None:
    if not result.executed:
        return None
    (folder / job.path.parent.name).mkdir(parents=True, exist_ok=True)
    path, copies = folder / job.path.parent.name / job.path.name, 1
    while path.exists():
        copies += 1
        path = path.with_name(f"{job.path.stem}-{copies}.ipynb")
    nbformat.write(result.executed, path)
    return path.as_posix()


def validate(
    jobs: Sequence[Job],
    *,
    device: str,
    timeout: float,
    at_once: int,
    nbval: bool = False,
    keep: Path | None = None,
) -> dict[str, Any]:
    """Run them all, print progress, and return the report."""
    notebooks = [read_notebook(job.path) for job in jobs]  # a bad name fails before the long wait
    if device == "tpu":
        if at_once > 1:
            raise ClinicError("one process owns the TPU, so --device tpu needs --jobs 1")
        require_attached()
    stop, lock = threading.Event(), threading.Lock()

    def run(index: int) -> dict[str, Any]:
        job = jobs[index]
        label = f"[{index + 1}/{len(jobs)}] {job.name}"
        with lock:
            print(f"{label} ...", end=" " if at_once == 1 else "\n", flush=True)
        notebook, cwd, second_run = notebooks[index], _folder_to_run_in(job), None
        result = run_notebook(notebook, device=device, timeout=timeout, cwd=cwd, stop=stop)
        if nbval and result.status == "passed" and result.executed:
            # A lab makes no promise that its outputs repeat. A workspace's lessons store none.
            strict = is_lesson(job.path) or any(cell.get("outputs") for cell in notebook.cells)
            result.problem = repeat_with_nbval(
                result.executed, strict=strict, timeout=timeout, cwd=cwd, stop=stop
            )
            result.status = "not repeatable" if result.problem else "passed"
            second_run = "strict" if strict else "lax"
        if stop.is_set():
            return {}
        with lock:
            print(_describe(result) if at_once == 1 else f"{label} {_describe(result)}", flush=True)
            copy = _keep(job, result, keep) if keep else None
        return {
            "notebook": job.name,
            "status": result.status,
            "seconds": result.seconds,
            "cell": result.cell,
            "problem": result.problem,
            "session": result.session,
            "nbval": second_run,
            "copy": copy,
        }

    pool = ThreadPoolExecutor(at_once)
    try:
        entries = list(pool.map(run, range(len(jobs))))
    finally:  # after Ctrl+C, no kernel is left behind
        stop.set()
        pool.shutdown(cancel_futures=True)
    passed = sum(entry["status"] == "passed" for entry in entries)
    print(f"{passed} of {len(entries)} passed with device={device}")
    return {
        "format": 1,
        "ok": passed == len(entries),
        "device": device,
        "versions": versions(),
        "notebooks": entries,
    }
