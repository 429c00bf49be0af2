"""Temporary folders.

They all lie in one root folder for each process. The warm worker outlives any single diagnosis,
and the operating system must be told once, at its start, where it may write.
"""

import atexit
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_roots: dict[int, Path] = {}  # by process id, because a forked child needs a root of its own
_lock = threading.Lock()


def _remove_root() -> None:
    if folder := _roots.pop(os.getpid(), None):
        shutil.rmtree(folder, ignore_errors=True)


# Exit handlers run in reverse order, so the workers have stopped before this one runs.
atexit.register(_remove_root)


def root() -> Path:
    with _lock:
        known = _roots.get(os.getpid())
        # A system may clean its temporary folder while a notebook's kernel lives on.
        if known is None or not known.is_dir():
            known = _roots[os.getpid()] = Path(tempfile.mkdtemp(prefix="graphclinic-")).resolve()
        return known


def new_folder(parent: Path | None = None) -> Path:
    # The name is kept short, because Windows limits the length of a path.
    return Path(tempfile.mkdtemp(prefix="", dir=parent or root()))


@contextmanager
def temporary_folder() -> Iterator[Path]:
    folder = new_folder()
    try:
        yield folder
    finally:
        # Not TemporaryDirectory: its clean-up can change the mode of a file behind a link.
        shutil.rmtree(folder, ignore_errors=True)
