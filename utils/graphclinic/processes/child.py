"""The one supervisor: it starts a process, waits for it within limits, and ends its whole tree."""

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any, Literal, Self

import psutil

from graphclinic.processes import trees

Ending = Literal["finished", "crash", "timeout", "memory", "stopped"]
Meanwhile = Callable[[], bool | None]  # returns True to stop the wait
_TICK_SECONDS = 0.1


class Child:
    def __init__(self, popen: subprocess.Popen[Any]) -> None:
        self.popen = popen

    @classmethod
    def of_our_own(cls, statements: str, *arguments: object, **options: Any) -> Self:
        """Start Python on a program of Graph Clinic's. A guarded run may start such a process."""
        command = [sys.executable, "-P", "-c", trees.python_that_imports_us(statements)]
        with trees.starting_our_own():
            return cls(subprocess.Popen([*command, *map(str, arguments)], **options))

    @classmethod
    def run(
        cls,
        command: Sequence[str],
        seconds: float | None = None,
        meanwhile: Meanwhile = lambda: None,
        **options: Any,
    ) -> tuple[int | None, str]:
        """The command's exit status, which is None if we had to end it, and all that it printed."""
        # A file, because a pipe would stay open for as long as any orphan holds it.
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options}
            with closing(cls(subprocess.Popen(command, **options))) as child:
                child.wait(seconds, meanwhile=meanwhile)
                status = child.popen.poll()
            log.seek(0)
            return status, log.read()

    @property
    def is_running(self) -> bool:
        return self.popen.poll() is None

    def _exits_within(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(seconds)
        return not self.is_running

    def wait(
        self,
        seconds: float | None = None,
        memory_bytes: float | None = None,
        meanwhile: Meanwhile = lambda: None,
        answers_within: Callable[[float], bool] | None = None,
    ) -> Ending:
        """Wait for the process to exit. At a limit it is left running, for the caller to close.

        With `answers_within`, wait for an answer instead, and take an exit for a crash. That
        function blocks for at most the given seconds, and says whether the answer has come.
        """
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        while True:
            was_running = self.is_running  # read first, so that its last messages still arrive
            if (answers_within or self._exits_within)(_TICK_SECONDS):
                return "finished"
            if not was_running:
                return "crash"
            if memory_bytes and trees.memory_of(self.popen.pid) > memory_bytes:
                return "memory"
            if time.monotonic() > deadline:
                return "timeout"
            if meanwhile():
                return "stopped"

    def family(self) -> list[psutil.Process]:
        # Once the process has gone, its id may be another's.
        return trees.family(self.popen.pid) if self.is_running else []

    def close(
        self, grace_seconds: float = 0, orphans: Callable[[], list[psutil.Process]] = list
    ) -> None:
        """End the process, its descendants, and those that `orphans` finds outside the tree."""
        members = self.family()
        if grace_seconds:
            members = list(dict.fromkeys([*orphans(), *members]))
            trees.ask_to_end(members)
            trees.wait_for(members, grace_seconds)
        trees.end_all([*orphans(), *members])
        self.popen.wait()
