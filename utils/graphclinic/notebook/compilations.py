"""Counting the programs that XLA compiles, on whichever device a notebook uses."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from graphclinic.errors import ClinicError
from graphclinic.processes import scratch
from graphclinic.tpu.routes import has_opened_a_device


@dataclass
class Compilations:
    """What XLA compiled during one block. It is filled in when the block ends."""

    count: int | None = None  # None if the device's compilations cannot be counted
    files: list[Path] = field(default_factory=list)  # XLA's dump files, for work on the CPU

    def __str__(self) -> str:
        return "not counted on this device" if self.count is None else str(self.count)

    def expect(self, count: int, message: str) -> None:
        """Raise AssertionError unless the count is `count`, or is unknown."""
        if self.count not in (None, count):
            raise AssertionError(f"{message} XLA compiled {self.count} programs, not {count}.")


def _programs_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.before_optimizations.txt"))


@functools.cache
def _dump_folder() -> Path:
    """XLA reads its options once, so the folder lasts as long as the process."""
    import tensorflow as tf

    from graphclinic.tpu.rerouting import not_rerouted

    folder = scratch.new_folder()
    previous_flags = os.environ.get("XLA_FLAGS")
    # as_posix avoids backslashes, which XLA would read as escape characters.
    os.environ["XLA_FLAGS"] = f'{previous_flags or ""} --xla_dump_to="{folder.as_posix()}"'
    try:
        with not_rerouted():
            tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(1))
    finally:
        # Child processes must not write into the folder.
        if previous_flags is None:
            del os.environ["XLA_FLAGS"]
        else:
            os.environ["XLA_FLAGS"] = previous_flags
    return folder


def start_counting_compilations() -> Path | None:
    """Make XLA save each program that it compiles, and return the folder that it writes to.

    Call this before anything is compiled. Later calls return the same folder. On another device
    than "cpu", XLA may write no such files, so this returns None.
    """
    from graphclinic.tpu.rerouting import current_route

    # Every device gets the folder, because an `on_the_cpu` block may count compilations too.
    if _programs_in(_dump_folder()):
        return _dump_folder() if current_route() is None else None
    if not has_opened_a_device():
        raise ClinicError(
            "XLA had already started, so its compilations cannot be counted. Restart the kernel, "
            "and call start_counting_compilations before anything is compiled."
        )
    return None  # opening the device may have started XLA, which no restart would change


@contextmanager
def count_compilations() -> Iterator[Compilations]:
    """Count the programs that XLA compiles during the block."""
    from graphclinic.tpu.rerouting import current_route

    compilations, route = Compilations(), current_route()
    if folder := start_counting_compilations():
        earlier = set(_programs_in(folder))
        yield compilations
        compilations.files = [path for path in _programs_in(folder) if path not in earlier]
        compilations.count = len(compilations.files)
    elif route is not None and (before := route.compilations) is not None:
        yield compilations
        compilations.count = (route.compilations or 0) - before
    else:
        yield compilations
