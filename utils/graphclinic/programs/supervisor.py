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
from graphclinic.processes import WorkerLost, trees
from graphclinic.processes.trees import Terminated
from graphclinic.programs.journal import CacheFile, End, Journal, Moment
from graphclinic.programs.launch import CRASH_LOG, SIGNAL_LOG, VIEW, Launch

_GRACE_SECONDS = 15
Process = subprocess.Popen[bytes]


def _start(
    launch: Launch, journal: Journal, output: Any, errors: Any
) -> tuple[Process, threading.Thread]:
    """Also returns the thread that fills the journal.

    The records travel through a pipe, because they hold the program's environment variables.
    """
    reading, writing = os.pipe()
    if sys.platform == "win32":
        import msvcrt

        os.set_inheritable(writing, True)
        pipe, passing = msvcrt.get_osfhandle(writing), {"close_fds": False}
    else:
        pipe, passing = writing, {"pass_fds": [writing]}
    (journal.folder / VIEW).mkdir()
    sys.stdout.flush()
    try:
        process = trees.start_our_own(
            "from graphclinic.programs.launch import main; sys.exit(main(*sys.argv[1:]))",
            journal.folder,
            pipe,
            json.dumps(asdict(launch)),
            env={**os.environ, trees.RUN_MARK: str(journal.folder)},
            stdout=output,
            stderr=errors,
            **passing,
        )
    finally:
        os.close(writing)
    reader = threading.Thread(target=journal.read_from, args=(reading,), daemon=True)
    reader.start()
    return process, reader


def _pass_on(number: int, process: Process, launch: Launch, folder: Path) -> None:
    """Let the program handle the signal, exactly once. A second signal to us ends the wait."""
    with suppress(KeyboardInterrupt, subprocess.TimeoutExpired):
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
        log = folder / SIGNAL_LOG
        has_arrived = sys.platform == "win32" or (log.exists() and number in log.read_bytes())
        if not has_arrived:
            process.send_signal(number)
        # The user's own run may be saving a checkpoint, which must not be cut off.
        process.wait(_GRACE_SECONDS if launch.in_scratch else None)


def _end_processes(known: list[psutil.Process], folder: Path, since: float) -> None:
    left = list({*known, *trees.marked_with(str(folder), since)})
    trees.ask_to_end(left)
    # `multiprocessing` has a process that frees the shared memory of the others when they end.
    deadline = time.monotonic() + 2
    while any(map(trees.is_alive, left)) and time.monotonic() < deadline:
        time.sleep(0.02)
    trees.end_all([*left, *trees.marked_with(str(folder), since)])


def _remove_unfinished_caches(journal: Journal) -> None:
    """tf.data leaves a lockfile when it is cut off, and the next run would fail on it."""
    for cache in journal.all(CacheFile):
        for ending in ("_*.lockfile", "_*.tempstate*"):
            for path in set(glob.glob(glob.escape(cache.prefix) + ending)) - cache.found_there:
                Path(path).unlink(missing_ok=True)


def _ending(journal: Journal, status: int) -> End:
    """How the program ended, given what it said itself and its exit status."""
    said = next(reversed(journal.all(End)), None)
    if refusal := refusal_in_child(journal.folder / VIEW):
        return End("refused", said.moment if said else Moment(), Failure.refused(refusal))
    if said and (said.how != "finished" or not status):
        return said
    log = journal.folder / CRASH_LOG
    dump = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
    if not said and (dump or status < 0):
        return End(
            "raised", failure=failure_after(WorkerLost("crash", trees.death(status), dump, {}))
        )
    return replace(said or End("finished"), status=status)


def run_program(
    launch: Launch,
    folder: Path,
    output: Any = None,
    meanwhile: Callable[[Process, Journal], None] = lambda process, journal: None,
    errors: Any = None,
) -> Journal:
    """Returns the journal, whose last `End` says how the program ended, even after a signal.

    `output` and `errors` take the program's standard output and standard error. `meanwhile` is
    called a few times each second.
    """
    journal, since = Journal(folder), time.time()
    process, reader = _start(launch, journal, output, errors)
    interruption: KeyboardInterrupt | None = None
    known: list[psutil.Process] = []
    try:
        while process.poll() is None and not refusal_in_child(folder / VIEW):
            meanwhile(process, journal)
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
    except KeyboardInterrupt as raised:
        interruption, known = raised, trees.family(process.pid)
        number = raised.number if isinstance(raised, Terminated) else signal.SIGINT
        _pass_on(number, process, launch, folder)
    finally:
        # What the user's own complete run starts in the background lives on, as in a plain run.
        if interruption or launch.in_scratch or process.poll() is None:
            running = trees.family(process.pid) if process.poll() is None else []
            _end_processes([*known, *running], folder, since)
        process.wait()
        reader.join(30)
    end = _ending(journal, process.returncode)
    if interruption or end.how == "interrupted":
        _remove_unfinished_caches(journal)
        end = End(
            "terminated" if isinstance(interruption, Terminated) else "interrupted", end.moment
        )
    journal.write(end)
    return journal
