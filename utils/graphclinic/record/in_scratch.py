"""Starting a program inside a scratch view, while its findings keep the real names of its files."""

import filecmp
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from graphclinic.guard import Guard
from graphclinic.guard.view import View


def _redirected(argument: str, view: View) -> str:
    """An absolute path, alone or as in `--out=/data/run`, is replaced by its place in the view."""
    option, equals, value = argument.partition("=") if argument[:1] == "-" else ("", "", argument)
    path = Path(value)
    if not (path.is_absolute() and len(path.parts) > 2 and os.path.isdir(Path(*path.parts[:2]))):
        return argument
    top = view.of(Path(*path.parts[:2]))
    if path.parts[1] in ("dev", "proc") or not top.exists():
        return argument
    return f"{option}{equals}{top}{value[len(str(Path(*path.parts[:2]))) :]}"


def _keep_real_names(view: View) -> None:
    get_code = SourceFileLoader.get_code

    def code_of_original(loader: SourceFileLoader, module: str) -> Any:
        original = str(view.original(loader.path))
        is_in_view = original != os.path.abspath(loader.path) and os.path.isfile(original)
        if is_in_view and filecmp.cmp(original, loader.path):  # the program may have rewritten it
            loader = SourceFileLoader(loader.name, original)
        return get_code(loader, module)

    SourceFileLoader.get_code = code_of_original  # type: ignore[method-assign, assignment]


def enter(guard: Guard, program: Path) -> Path:
    """Returns the place of the program's file in the view."""
    with guard.at_work():
        folder = guard.view.prepare(program.resolve().parent)
        guard.enter_view()
        sys.argv[:] = [_redirected(each, guard.view) for each in sys.argv]
    _keep_real_names(guard.view)
    return folder / program.resolve().name
