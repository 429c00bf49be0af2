"""Telling a loop that will never end from one that is only slow."""

import ast
import linecache
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from graphclinic.engine.harness import Harness
from graphclinic.engine.modes import Mode, RunConfig
from graphclinic.engine.subject import Subject
from graphclinic.engine.tensors import is_readable, is_variable
from graphclinic.errortext import Place, is_user_file, running_place
from graphclinic.tfcompat import hooks
from graphclinic.tfcompat.objects import plain, view

_TURNS = 200
_PURE_MODULES = ("tensorflow", "numpy", "math", "keras")


class _Stop(BaseException):
    pass


@cache
def _loops(source: str) -> dict[int, set[str] | None]:
    """By its line, the names on which each `while` depends for its end, or None if chance does."""
    loops = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.While):
            exits = [n for n in ast.walk(node) if isinstance(n, ast.Break | ast.Return | ast.Raise)]
            read = ast.walk(node if exits or isinstance(node.test, ast.Constant) else node.test)
            names = {n.id for n in read if isinstance(n, ast.Name)}
            loops[node.lineno] = None if "random" in ast.unparse(node) else names
    return loops


def _fingerprint(values: Iterable[Any]) -> object:
    """None where it cannot be told whether the values have changed."""
    parts: list[object] = []
    for leaf in tf.nest.flatten(list(values)):
        if is_readable(leaf) or is_variable(leaf):
            parts.append(view(plain(leaf)).tobytes())
        elif isinstance(leaf, np.ndarray | np.generic | bool | int | float | str | None):
            parts.append(np.asarray(leaf).tobytes())
        elif not getattr(leaf, "__name__", "").startswith(_PURE_MODULES):
            return None
    return parts


def find(packed: bytes, seconds: float) -> Place | None:
    """A loop that turns many times eagerly, with no change in anything that could end it."""
    deadline = time.monotonic() + seconds
    latest: dict[Place, tuple[object, int]] = {}

    def turn(place: Place, values: Iterable[Any]) -> None:
        state = _fingerprint(values)
        before, count = latest.get(place, (None, 0))
        latest[place] = state, count + 1 if state is not None and state == before else 0
        if latest[place][1] >= _TURNS:
            raise _Stop(place)

    def trace(frame: FrameType, event: str, _: Any) -> Any:
        file = frame.f_code.co_filename
        if time.monotonic() > deadline:
            raise _Stop(None)
        if not is_user_file(file):
            return None
        with suppress(SyntaxError):
            names = _loops("".join(linecache.getlines(file))).get(frame.f_lineno)
            if event == "line" and names is not None:
                known = frame.f_globals | dict(frame.f_locals)
                place = Place(file, frame.f_lineno, frame.f_code.co_name)
                turn(place, (known[name] for name in sorted(names & known.keys())))
        return trace

    def while_loop(proceed: Any, cond: Any, *args: Any, **kwargs: Any) -> Any:
        place, code = running_place(), getattr(cond, "__code__", None)
        if not (place and code) or kwargs.get("maximum_iterations") is not None:
            return proceed(cond, *args, **kwargs)

        def watched(*state: Any) -> Any:
            turn(place, state)
            return cond(*state)

        return proceed(watched, *args, **kwargs)

    subject = Subject(packed)
    harness = Harness(subject, RunConfig(Mode.EAGER))
    try:
        with hooks.listening({"eager.while_loop": while_loop}), suppress(Exception):
            sys.settrace(trace)
            for args in subject.calls:
                harness.function(*args, **subject.kwargs)
    except _Stop as stop:
        return stop.args[0]
    finally:
        sys.settrace(None)
    return None
