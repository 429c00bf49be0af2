"""The worker's side: run tasks until the caller goes."""

import faulthandler
import os
import pickle
import pkgutil
import queue
import signal
import sys
import threading
import traceback
from typing import IO, Any

from graphclinic.errors import ClinicError, OwnFailure
from graphclinic.processes import wire
from graphclinic.processes.trees import end_with_parent

_outgoing: IO[bytes] | None = None
_sending = threading.Lock()


def _send(message: bytes) -> None:
    if _outgoing:
        with _sending:
            wire.send(_outgoing, message)


def tell(**news: Any) -> None:
    """Leave word with the caller, who finds it in `WorkerLost.told` if this task never ends."""
    _send(pickle.dumps(news))


def _listen(pipe: IO[bytes], requests: "queue.SimpleQueue[bytes]") -> None:
    while (request := wire.receive(pipe)) is not None:
        requests.put(request)
    os._exit(0)  # the caller has gone, whatever the task is doing


def _answer(request: bytes) -> bytes:
    name, folder, environment, arguments = pickle.loads(request)
    error: ClinicError
    try:
        if folder:
            os.chdir(folder)
            for stale in os.environ.keys() - environment.keys():
                del os.environ[stale]
            os.environ.update({k: v for k, v in environment.items() if os.environ.get(k) != v})
        return pickle.dumps((pkgutil.resolve_name(name)(*pickle.loads(arguments)), None))
    except ClinicError as refusal:
        error = refusal
    except BaseException as failure:
        failure = failure.__cause__ or failure
        where = traceback.extract_tb(failure.__traceback__)[-1:]
        at = "".join(f" at {os.path.basename(f.filename)}, line {f.lineno}" for f in where)
        error = OwnFailure.of(f"{type(failure).__name__}{at}: {str(failure)[:300]}")
        error.add_note("".join(traceback.format_exception(failure)))
    finally:
        os.chdir(sys.prefix)  # Windows cannot delete a folder that a process stands in
    return pickle.dumps((None, error))


def serve(tied_to_parent: bool, first: str) -> None:
    """`first` names a function to call before any thread starts, or is empty."""
    global _outgoing
    if first:
        pkgutil.resolve_name(first)()
    # The pipes move aside, so that input() and print() in the user's code can't touch them.
    incoming, _outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    faulthandler.enable(2)
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if tied_to_parent:
        end_with_parent()
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    while True:
        _send(_answer(requests.get()))
