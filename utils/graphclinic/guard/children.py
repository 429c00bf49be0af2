"""Child processes of a guarded run.

Landlock holds for every child. Without it, only these may start: a fork, which inherits the guard;
a child of `multiprocessing`, whose command is changed to put the guard in force; and Graph Clinic's
own workers, which guard themselves.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import wrapt

from graphclinic.guard import landlock
from graphclinic.guard.policy import Guard
from graphclinic.processes.trees import is_starting_our_own, python_that_imports_us

# For each audit event, the position of the command in its arguments.
EVENTS = {
    "subprocess.Popen": 1,
    "os.system": 0,
    "os.exec": 1,
    "os.posix_spawn": 1,
    "os.spawn": 2,
    "os.startfile": 0,
    "os.forkpty": None,  # how IPython runs a shell command
}


def before_start(event: str, guard: Guard, args: tuple[Any, ...]) -> None:
    if is_starting_our_own():
        return
    if landlock.is_confined():
        guard.enter_view()  # so that the child's relative paths lead there
        return
    position = EVENTS[event]
    command = "a shell command" if position is None else args[position]
    words = command if isinstance(command, list | tuple) else [command]
    texts = (word.decode(errors="replace") if isinstance(word, bytes) else word for word in words)
    guard.refuse("process", " ".join(map(str, texts)))


def _with_guard(command: list[Any], guard: Guard | None) -> list[Any]:
    if guard is None or "-c" not in command:
        return command
    guard.enter_view()
    folder, writable = str(guard.view.folder), str(guard.writable)
    # Windows's `multiprocessing` puts double quotes around each word, so this text has none.
    arguments = f"{folder.encode().hex()!r}, {writable.encode().hex()!r}, {guard.offline}"
    start = python_that_imports_us(f"import {__name__} as c; c.guard_child({arguments})")
    at = command.index("-c") + 1
    return [*command[:at], f"{start}; {command[at]}", *command[at + 1 :]]


def guard_child(folder: str, writable: str, offline: bool) -> None:
    from graphclinic.guard.hooks import guard_this_process

    paths = [Path(bytes.fromhex(each).decode()) for each in (folder, writable)]
    guard = Guard(paths[0], paths[1], offline)
    guard.continue_in_child()
    guard_this_process(guard)


def follow_multiprocessing(current: Callable[[], Guard | None]) -> None:
    """Its `spawn` and `forkserver` methods start Python without any of the audit events above."""

    def start(proceed: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return proceed(args[0], _with_guard(args[1], current()), *args[2:], **kwargs)

    def command_line(proceed: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return _with_guard(proceed(*args, **kwargs), current())

    module, name, wrapper = (
        ("multiprocessing.spawn", "get_command_line", command_line)
        if sys.platform == "win32"
        else ("multiprocessing.util", "spawnv_passfds", start)
    )
    wrapt.register_post_import_hook(
        lambda loaded: wrapt.wrap_function_wrapper(loaded, name, wrapper), module
    )
