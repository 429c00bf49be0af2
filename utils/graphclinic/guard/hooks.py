"""The points at which the guard hears of a write, a new process or a connection.

An audit hook cannot be removed, so all of the hooks stay in place, and are idle without a guard.
"""

import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import wrapt

from graphclinic.guard import children, landlock
from graphclinic.guard.policy import Guard
from graphclinic.tfcompat import writes
from graphclinic.tfcompat.writes import Change

_guards: list[Guard] = []  # the last one is in force
_TEMPORARY_VARIABLES = ("TMPDIR", "TEMP", "TMP")
_HOME_VARIABLE = "USERPROFILE" if sys.platform == "win32" else "HOME"
# For each audit event: the position of a path, that of its `dir_fd`, and what happens to it.
_FILE_EVENTS: dict[str, list[tuple[int, int | None, Change]]] = {
    "os.mkdir": [(0, 2, Change.CREATE)],
    "os.link": [(1, 3, Change.CREATE)],
    "os.symlink": [(1, 2, Change.CREATE)],
    "os.remove": [(0, 1, Change.REMOVE)],
    "os.rmdir": [(0, 1, Change.REMOVE), (0, 1, Change.UPDATE)],
    "os.rename": [(0, 2, Change.REMOVE), (1, 3, Change.RENAME_TO)],
    "os.truncate": [(0, None, Change.UPDATE)],
    "os.chmod": [(0, 2, Change.UPDATE)],
    "os.chown": [(0, 3, Change.UPDATE)],
    "os.utime": [(0, 3, Change.UPDATE)],
    "os.setxattr": [(0, None, Change.UPDATE)],
    "os.removexattr": [(0, None, Change.UPDATE)],
    "shutil.rmtree": [(0, 1, Change.REMOVE_TREE)],
    "_winapi.CopyFile2": [(1, None, Change.REPLACE)],
}


def _current() -> Guard | None:
    return _guards[-1] if _guards and not _guards[-1].is_at_work else None


def _folder_of(descriptor: int | None) -> str:
    if descriptor is None or descriptor < 0:
        return ""
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{descriptor}")


def _on_file_event(event: str, guard: Guard, args: tuple[Any, ...]) -> None:
    for position, folder, change in _FILE_EVENTS[event]:
        if not isinstance(args[position], int):  # an open file was looked at when it was opened
            base = _folder_of(args[folder] if folder else None)
            guard.before(os.path.join(base, os.fsdecode(args[position])), change)


def _on_open(guard: Guard, args: tuple[Any, ...]) -> None:
    path, _, flags = args
    is_write = flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC)
    # `tempfile` passes the folder as the name, and makes the file in a second call.
    if is_write and not isinstance(path, int) and not os.path.isdir(path):
        change = Change.REPLACE if flags & os.O_TRUNC else Change.UPDATE
        guard.before(os.fsdecode(path), Change.CREATE if flags & os.O_EXCL else change)


def _on_database(guard: Guard, args: tuple[Any, ...]) -> None:
    """SQLite opens a database for writing even if it will only be read."""
    name, _, options = os.fsdecode(args[0]).removeprefix("file:").partition("?")
    if name in ("", ":memory:") or "mode=ro" in options or "mode=memory" in options:
        return
    can_be_left_to_the_system = landlock.is_confined() and os.path.exists(name)
    if not (guard.redirect(name, Change.UPDATE) or can_be_left_to_the_system):
        guard.refuse("write", guard.view.original(name))


def _on_chdir(guard: Guard, args: tuple[Any, ...]) -> None:
    if not isinstance(args[0], int):
        with guard.at_work():
            guard.view.expand(Path(os.fsdecode(args[0])).absolute())


def _on_walk(guard: Guard, args: tuple[Any, ...]) -> None:
    """A walk does not follow links, so it would miss the files of a linked folder below it."""
    top = Path(os.fsdecode(args[0])).absolute()
    with guard.at_work():
        if Path(os.path.realpath(top)).is_relative_to(guard.view.folder):
            guard.view.expand_all(top)


def _on_glob(guard: Guard, args: tuple[Any, ...]) -> None:
    if "**" in str(args[1]):
        _on_walk(guard, (Path(args[0], str(args[1]).partition("**")[0]),))


def _on_connect(guard: Guard, args: tuple[Any, ...]) -> None:
    # Windows has no socket pairs, and Python makes one by connecting to itself.
    is_pair = "socketpair" in sys._getframe(2).f_code.co_name
    if guard.offline and isinstance(args[1], tuple) and not is_pair:
        guard.refuse("connection", f"{args[1][0]}, port {args[1][1]}")


_EVENTS: dict[str, Callable[[Guard, tuple[Any, ...]], None]] = {
    **{event: functools.partial(_on_file_event, event) for event in _FILE_EVENTS},
    **{event: functools.partial(children.before_start, event) for event in children.EVENTS},
    "open": _on_open,
    "sqlite3.connect": _on_database,
    "os.chdir": _on_chdir,
    "os.walk": _on_walk,
    "pathlib.Path.rglob": _on_walk,
    "pathlib.Path.glob": _on_glob,
    "socket.connect": _on_connect,
}


def _audit(event: str, args: tuple[Any, ...]) -> None:
    # An audit hook outlives its module, whose globals are None while the interpreter exits.
    if _EVENTS and event in _EVENTS and (guard := _current()):
        _EVENTS[event](guard, args)


def _on_tensorflow(path: str | None, change: Change) -> bool:
    if not (guard := _current()):
        return False
    if path is None:
        guard.enter_view()
    elif "://" in path:  # a remote file system
        guard.refuse("write", path)
    else:
        guard.before(path, change)
    return not landlock.is_confined()


def _patch_h5py(module: Any) -> None:
    def open_file(proceed: Any, _: Any, args: Any, kwargs: Any) -> Any:
        name, mode = os.fsdecode(args[0]), args[1]
        is_file_object = name.startswith("<")  # h5py then uses the object's repr as the name
        if mode != "r" and not is_file_object and (guard := _current()):
            guard.before(name, Change.REPLACE if mode == "w" else Change.UPDATE)
        return proceed(*args, **kwargs)

    wrapt.wrap_function_wrapper(module, "make_fid", open_file)


def _after_fork() -> None:
    for guard in _guards:
        guard.continue_in_child()


@functools.cache
def _install() -> None:
    sys.addaudithook(_audit)
    writes.listen(_on_tensorflow)
    wrapt.register_post_import_hook(_patch_h5py, "h5py._hl.files")
    children.follow_multiprocessing(_current)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_after_fork)


def _put_in_force(guard: Guard, temporary: Path) -> None:
    """Caches in the home folder, and temporary files, go into scratch space too."""
    _install()
    temporary.mkdir(exist_ok=True)
    os.environ.update(dict.fromkeys(_TEMPORARY_VARIABLES, str(temporary)))
    if (home := guard.view.of(os.path.expanduser("~"))).is_dir():
        os.environ[_HOME_VARIABLE] = str(home)
    tempfile.tempdir, sys.dont_write_bytecode = str(temporary), True
    _guards.append(guard)


@contextmanager
def guarding(guard: Guard, temporary: Path | None = None) -> Iterator[None]:
    """Put the guard in force for all threads. `temporary` serves as the temporary folder."""
    variables = {name: os.environ.get(name) for name in (*_TEMPORARY_VARIABLES, _HOME_VARIABLE)}
    folder, settings = os.getcwd(), (tempfile.tempdir, sys.dont_write_bytecode)
    _put_in_force(guard, temporary or guard.view.folder / "tmp")
    try:
        yield
    finally:
        _guards.remove(guard)
        os.chdir(folder)
        tempfile.tempdir, sys.dont_write_bytecode = settings
        for name, value in variables.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


def guard_this_process(guard: Guard) -> None:
    """Confine and guard this process until it ends, which includes its exit handlers."""
    landlock.confine(guard.writable)
    _put_in_force(guard, guard.view.folder / "tmp")
