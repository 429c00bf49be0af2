"""A process with all that it started."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

RUN_MARK = "GRAPHCLINIC_RUN"  # every process that a watched program starts inherits this variable
_PR_SET_PDEATHSIG = 1
_starting = threading.local()


class Terminated(KeyboardInterrupt):
    """The command got SIGTERM or SIGHUP. It tidies up as after Ctrl-C, and starts no new work."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


def python_that_imports_us(statements: str) -> str:
    """A program for `python -c`, which finds this package even if it is not installed."""
    return f"import sys; sys.path.append({str(Path(__file__).parents[2])!a}); {statements}"


@contextmanager
def starting_our_own() -> Iterator[None]:
    """Tells the guard that the process which this thread now starts will guard itself."""
    _starting.is_ours = True
    try:
        yield
    finally:
        _starting.is_ours = False


def is_starting_our_own() -> bool:
    return getattr(_starting, "is_ours", False)


def family(pid: int) -> list[psutil.Process]:
    """Children first. On Windows a venv's python.exe only launches the process that works."""
    try:
        process = psutil.Process(pid)
        return [*reversed(process.children(recursive=True)), process]
    except psutil.Error:
        return []


def marked_with(value: str, since: float) -> list[psutil.Process]:
    """The processes that inherited this value of RUN_MARK. Orphans are found in this way too."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            # The start of a process is known only to about a second.
            if process.create_time() >= since - 2 and process.environ().get(RUN_MARK) == value:
                found.append(process)
    return found


def memory_of(pid: int) -> int:
    total = 0
    for process in family(pid):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for(processes: list[psutil.Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)


def ask_to_end(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()


def end_all(processes: list[psutil.Process]) -> None:
    """Parents first, so that none sees a child go and starts another."""
    for process in reversed(processes):
        with suppress(psutil.Error, OSError):
            if sys.platform != "win32" and process.is_running():
                with suppress(OSError):  # a group that it leads has the orphans of its children
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()


def end_with_parent() -> None:
    """On Linux this holds even in native code, which lets no Python thread run."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def death(status: int | None) -> str:
    how = f"signal {-status}" if status and status < 0 else f"exit status {status}"
    return f"the process died with {how}"
