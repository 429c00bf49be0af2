"""One notebook through papermill, and a verdict on it.

papermill's exit status is not enough: it is 0 after `sys.exit(0)` and after a skipped cell.
"""

import json
import os
import re
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from graphclinic.course.kernel import KERNEL_NAME, kernel_environment
from graphclinic.errors import ClinicError
from graphclinic.notebook_files import read_notebook
from graphclinic.paths import STATE_FOLDER, WORKSPACE_VARIABLE
from graphclinic.processes import Child
from graphclinic.processes.scratch import temporary_folder

_PAPERMILL_DEAD_KERNEL = 138
_ADDED_TAGS = {"injected-parameters", "graphclinic-probe"}
# Runs last. It shows that the kernel outlived the notebook, and where the work ran.
_PROBE = """\
import json as _json, sys as _sys
_session = _sys.modules.get("graphclinic.course.session")
with open({path!r}, "w", encoding="utf-8") as _file:
    _json.dump(_session and _session.active(), _file)
"""
_PRELUDE = """\
import os as _os, sys as _sys
_os.chdir({cwd!r})
_sys.stderr = open(_os.devnull, "w", encoding="utf-8")
"""


@dataclass
class Result:
    status: str  # docs/validation.md lists them
    problem: str | None = None
    cell: int | None = None  # among the code cells, from 1
    seconds: float = 0.0
    session: dict[str, str] | None = None  # what graphclinic.setup chose
    executed: NotebookNode | None = field(default=None, repr=False)


def _tags(cell: NotebookNode) -> set[str]:
    return set(cell.metadata.get("tags", ()))


def own_code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    """The code cells that the author wrote."""
    return [c for c in notebook.cells if c.cell_type == "code" and not _tags(c) & _ADDED_TAGS]


def _run_python(
    arguments: list[str], scratch: Path, timeout: float, stop: threading.Event | None
) -> tuple[int | None, list[str]]:
    """Returns the exit status, or None if we had to end it, and the lines that it printed."""
    (scratch / "workspace" / STATE_FOLDER).mkdir(parents=True)
    variables = kernel_environment(scratch / "jupyter") | {
        WORKSPACE_VARIABLE: str(scratch / "workspace"),
        "PYTHONIOENCODING": "utf-8",  # for the log alone: files open as in a learner's kernel
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    # Under pytest's variables, ipykernel hides the C++ log lines that a learner would see.
    inherited = {name: value for name, value in os.environ.items() if name[:7] != "PYTEST_"}
    status, printed = Child.run(
        [sys.executable, *arguments],
        timeout,
        meanwhile=lambda: bool(stop and stop.is_set()),
        cwd=scratch,
        env=inherited | variables,
    )
    return status, printed.strip().splitlines()


def _error_text(error: NotebookNode) -> str:
    lines = re.sub(r"\x1b\[[\d;]*m", "", f"{error.ename}: {error.evalue}").strip().splitlines()
    return "\n".join(lines if len(lines) <= 12 else [*lines[:6], "...", *lines[-5:]])


def _cell_fault(cell: NotebookNode) -> tuple[str, str] | None:
    error = next((output for output in cell.outputs if output.output_type == "error"), None)
    if error and error.ename == "SystemExit":
        return "exited", "the cell called sys.exit"
    if "raises-exception" in _tags(cell) and cell.execution_count is not None:
        return None if error else ("failed", "the cell is tagged raises-exception, and did not")
    if error:
        return "failed", _error_text(error)
    if cell.metadata.papermill.exception:
        return "failed", "the cell failed without an error message"
    if cell.execution_count is None and cell.source.strip():
        return "skipped cell", "the cell was not run"
    return None


def _judge(scratch: Path, exit_status: int | None, log: list[str], timeout: float) -> Result:
    try:
        executed = read_notebook(scratch / "out.ipynb")
    except (ClinicError, OSError):  # papermill never started, or was ended as it saved
        executed = None
    cells = own_code_cells(executed) if executed else []
    # Not the status: if the kernel never starts, papermill marks every cell as completed.
    begun = [n for n, cell in enumerate(cells, 1) if cell.metadata.papermill.start_time]
    reached = max(begun, default=None)
    if exit_status is None:
        return Result("timeout", f"not finished after {timeout:g} s", reached, executed=executed)
    if exit_status == _PAPERMILL_DEAD_KERNEL:
        return Result("dead kernel", "the kernel's process ended", reached, executed=executed)
    for number, cell in enumerate(cells[: reached or 0], 1):
        if fault := _cell_fault(cell):
            return Result(*fault, number, executed=executed)
    if not (scratch / "session.json").exists():
        problem = "\n".join(["papermill did not reach the end:", *log[-6:]])
        return Result("failed", problem, reached, executed=executed)
    session = json.loads((scratch / "session.json").read_bytes())
    return Result("passed", session=session, executed=executed)


def run_notebook(
    notebook: NotebookNode,
    *,
    device: str = "cpu",
    timeout: float = 900,
    cwd: Path | None = None,
    stop: threading.Event | None = None,
) -> Result:
    """Run a copy, with a workspace of its own for progress. `cwd` defaults to an empty folder."""
    started = time.monotonic()
    with temporary_folder() as scratch:
        probe = new_code_cell(_PROBE.format(path=str(scratch / "session.json")))
        probe.metadata.tags = ["graphclinic-probe"]
        copy = nbformat.v4.upgrade(nbformat.from_dict(notebook))
        copy.cells.append(probe)
        nbformat.write(copy, scratch / "in.ipynb")
        command = ["-m", "papermill", "in.ipynb", "out.ipynb", "--no-progress-bar"]
        command += ["--kernel", KERNEL_NAME, "--language", "python", "--start-timeout", "180"]
        command += ["--cwd", str(cwd or scratch / "workspace"), "-r", "device", device]
        exit_status, log = _run_python(command, scratch, timeout, stop)
        result = _judge(scratch, exit_status, log, timeout)
    if result.executed:
        result.executed.cells = [
            cell for cell in result.executed.cells if "graphclinic-probe" not in _tags(cell)
        ]
    # A notebook that never calls setup runs on the CPU.
    used = (result.session or {}).get("device", "cpu")
    any_device = any("any-device" in _tags(cell) for cell in notebook.cells)
    if result.status == "passed" and used != device and not any_device:
        result.status = "wrong device"
        result.problem = (
            f"it ran with device={used}: it needs a cell tagged `parameters` that sets "
            "`device`, and then `graphclinic.setup(device)`"
        )
    result.seconds = round(time.monotonic() - started, 1)
    return result


def repeat_with_nbval(
    executed: NotebookNode,
    *,
    strict: bool,
    timeout: float,
    cwd: Path | None = None,
    stop: threading.Event | None = None,
) -> str | None:
    """Run an executed notebook again. Returns nbval's complaint, if it has one."""
    with temporary_folder() as scratch:
        copy = nbformat.from_dict(executed)
        # Log lines hold times and come and go, so stderr is left out on both sides.
        for cell in own_code_cells(copy):
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        copy.cells.insert(0, new_code_cell(_PRELUDE.format(cwd=str(cwd or scratch / "workspace"))))
        nbformat.write(copy, scratch / "again.ipynb")
        (scratch / "pytest.ini").touch()  # or pytest looks for settings in the folders above
        command = ["-m", "pytest", "again.ipynb", "-p", "nbval.plugin", "-qx", "--color=no"]
        command += ["--nbval" if strict else "--nbval-lax", "--nbval-kernel-name", KERNEL_NAME]
        command += ["--nbval-sanitize-with", str(Path(__file__).with_name("nbval.cfg"))]
        command += ["--nbval-kernel-startup-timeout=180", "--disable-warnings"]
        exit_status, log = _run_python(command, scratch, timeout, stop)
        if exit_status is None:
            return f"not finished after {timeout:g} s"
        return "\n".join(log[-30:]) if exit_status else None
