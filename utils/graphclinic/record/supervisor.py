"""Running a program in a process of its own, and leaving nothing of it behind."""

import glob
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import psutil

from graphclinic.engine.experiment import failure_after
from graphclinic.engine.observations import Failure
from graphclinic.guard.policy import refusal_in_child
from graphclinic.processes import Child, WorkerLost, trees
from graphclinic.processes.trees import Terminated
from graphclinic.record.launch import CRASH_LOG, SIGNAL_LOG, VIEW, Launch
from graphclinic.record.recording import End, Moment, Recording
from graphclinic.record.watchers.pipelines import CacheFile

_GRACE_SECONDS = 15
Process = subprocess.Popen[bytes]


def _start(
    launch: Launch, recording: Recording, output: Any, errors: Any
) -> tuple[Child, threading.Thread]:
    """Also returns the thread that fills the recording.

    The events travel through a pipe, because they hold the program's environment variables.
    """
    reading, writing = os.pipe()
    if sys.platform == "win32":
        import msvcrt

        os.set_inheritable(writing, True)
        pipe, passing = msvcrt.get_osfhandle(writing), {"close_fds": False}
    else:
        pipe, passing = writing, {"pass_fds": [writing]}
    (recording.folder / VIEW).mkdir()
    sys.stdout.flush()
    try:
        child = Child.of_our_own(
            "from graphclinic.record.launch import main; sys.exit(main(*sys.argv[1:]))",
            recording.folder,
            pipe,
            json.dumps(asdict(launch)),
            env={**os.environ, trees.RUN_MARK: str(recording.folder)},
            stdout=output,
            stderr=errors,
            **passing,
        )
    finally:
        os.close(writing)
    reader = threading.Thread(target=recording.read_from, args=(reading,), daemon=True)
    reader.start()
    return child, reader


def _pass_on(number: int, child: Child, launch: Launch, folder: Path) -> None:
    """Let the program handle the signal, exactly once. A second signal to us ends the wait."""
    with suppress(KeyboardInterrupt):
        child.wait(0.5)
        log = folder / SIGNAL_LOG
        has_arrived = sys.platform == "win32" or (log.exists() and number in log.read_bytes())
        if not has_arrived:
            child.popen.send_signal(number)
        # The user's own run may be saving a checkpoint, which must not be cut off.
        child.wait(_GRACE_SECONDS if launch.in_scratch else None)


def _remove_unfinished_caches(recording: Recording) -> None:
    """tf.data leaves a lockfile when it is cut off, and the next run would fail on it."""
    for cache in recording.all(CacheFile):
        for ending in ("_*.lockfile", "_*.tempstate*"):
            for path in set(glob.glob(glob.escape(cache.prefix) + ending)) - cache.found_there:
                Path(path).unlink(missing_ok=True)


def _ending(recording: Recording, status: int) -> End:
    """How the program ended, given what it said itself and its exit status."""
    said = next(reversed(recording.all(End)), None)
    if refusal := refusal_in_child(recording.folder / VIEW):
        return End("refused", said.moment if said else Moment(), Failure.refused(refusal))
    if said and (said.how != "finished" or not status):
        return said
    log = recording.folder / CRASH_LOG
    dump = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
    if not said and (dump or status < 0):
        return End(
            "raised", failure=failure_after(WorkerLost("crash", trees.death(status), dump, {}))
        )
    return replace(said or End("finished"), status=status)


def record(
    launch: Launch,
    folder: Path,
    output: Any = None,
    meanwhile: Callable[[Process, Recording], None] = lambda process, recording: None,
    errors: Any = None,
) -> Recording:
    """Returns the recording, whose last `End` says how the program ended, even after a signal.

    `output` and `errors` take the program's standard output and standard error. `meanwhile` is
    called a few times each second.
    """
    recording, since = Recording(folder), time.time()
    child, reader = _start(launch, recording, output, errors)
    interruption: KeyboardInterrupt | None = None
    known: list[psutil.Process] = []

    def until_refused() -> bool:
        if refusal_in_child(folder / VIEW):
            return True
        meanwhile(child.popen, recording)
        return False

    try:
        child.wait(meanwhile=until_refused)
    except KeyboardInterrupt as raised:
        interruption, known = raised, child.family()
        number = raised.number if isinstance(raised, Terminated) else signal.SIGINT
        _pass_on(number, child, launch, folder)
    finally:
        # What the user's own complete run starts in the background lives on, as in a plain run.
        if interruption or launch.in_scratch or child.is_running:
            # `multiprocessing` has a process that needs a moment to free the others' shared memory.
            child.close(2, orphans=lambda: [*known, *trees.marked_with(str(folder), since)])
        reader.join(30)
    end = _ending(recording, child.popen.returncode)
    if interruption or end.how == "interrupted":
        _remove_unfinished_caches(recording)
        end = End(
            "terminated" if isinstance(interruption, Terminated) else "interrupted", end.moment
        )
    recording.write(end)
    return recording
