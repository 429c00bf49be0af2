"""The caller's side: a warm process, watched for time and memory, and replaced when it is lost."""

import atexit
import math
import os
import pickle
import queue
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import psutil

from graphclinic.errors import ClinicError
from graphclinic.processes import wire
from graphclinic.processes.child import Child
from graphclinic.processes.trees import death

IDLE_SECONDS = 300.0
_STARTUP_SECONDS = 300
_LOG_BYTES = 32_768
News = Callable[[dict[str, Any]], object]  # gets what a task tells, as it comes
Loss = Literal["crash", "timeout", "memory"]


@dataclass(frozen=True)
class Limits:
    """For one task. None leaves the choice to us."""

    timeout: float | None = None
    memory_gb: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not (isinstance(limit, int | float) and 0 < limit < math.inf):
                raise ClinicError(f"{name} must be a positive number, not {limit!r}")


class WorkerLost(Exception):
    """The task did not come back. It left the end of its stderr, and what it last told."""

    def __init__(self, kind: Loss, message: str, log: str, told: dict[str, Any]) -> None:
        super().__init__(message)
        self.kind, self.log, self.told = kind, log, told


def _default_memory() -> float:
    """Half of what is free, so that the caller is not the one that the system ends."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container has less than its host
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return max(free / 2, 1.5 * 2**30)


class _Connection:
    """The pipes to one worker process."""

    def __init__(self, environment: Mapping[str, str], first: str) -> None:
        # Linux can end a child with the thread that started it, which suits only the main thread.
        tied = threading.current_thread() is threading.main_thread()
        self.child = Child.of_our_own(
            f"from graphclinic.processes.service import serve; serve({tied}, {first!r})",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            start_new_session=True,  # Ctrl-C is the caller's to handle
        )
        self.popen, self.owner = self.child.popen, os.getpid()
        self._log = b""
        self.told: dict[str, Any] = {}
        self._answer: tuple[Any, Any] = (None, None)
        self._messages: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        threading.Thread(target=self._read_messages, daemon=True).start()

    def _read_messages(self) -> None:
        assert self.popen.stdout
        with self.popen.stdout as pipe:
            while (message := wire.receive(pipe)) is not None:
                self._messages.put(message)
        self._messages.put(None)

    def _read_log(self) -> None:
        assert self.popen.stderr
        with self.popen.stderr as pipe:
            while chunk := os.read(pipe.fileno(), _LOG_BYTES):
                self._log = (self._log + chunk)[-_LOG_BYTES:]

    def _lost(self, kind: Loss, message: str) -> WorkerLost:
        return WorkerLost(kind, message, self._log.decode(errors="replace"), self.told)

    def _crash(self) -> WorkerLost:
        self.child.wait(5)
        self._log_reader.join(2)
        return self._lost("crash", death(self.popen.returncode))

    def _answers_within(self, on_news: News, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        with suppress(queue.Empty):
            while (left := deadline - time.monotonic()) > 0:
                if (message := self._messages.get(timeout=left)) is None:
                    raise self._crash()
                if isinstance(content := pickle.loads(message), tuple):
                    self._answer = content
                    return True
                self.told |= content
                on_news(content)
        return False

    def ask(
        self,
        request: bytes,
        limits: Limits,
        waiting: Callable[[], None] = lambda: None,
        on_news: News = lambda news: None,
    ) -> tuple[Any, Any]:
        self._log, self.told = b"", {}
        assert self.popen.stdin
        try:
            wire.send(self.popen.stdin, request)
        except OSError:
            raise self._crash() from None
        memory = limits.memory_gb * 2**30 if limits.memory_gb else _default_memory()
        answers_within = partial(self._answers_within, on_news)
        ending = self.child.wait(limits.timeout, memory, waiting, answers_within)
        if ending == "memory":
            raise self._lost(ending, f"it took more than {memory / 2**30:.3g} GB")
        if ending == "timeout":
            raise self._lost(ending, f"it had not finished after {limits.timeout:g} seconds")
        if ending != "finished":
            raise self._crash()
        return self._answer

    def end(self) -> None:
        if self.owner == os.getpid():
            self.child.close()
            assert self.popen.stdin
            with suppress(OSError):
                self.popen.stdin.close()


class Worker:
    """One process at a time, which ends with its caller, or after `IDLE_SECONDS` without work.

    `startup` names a function that runs first. It may read the variables that start with one of
    `startup_variables`, so a change in those starts a new process. `before_threads` names a
    function that runs even earlier, while the process has only one thread.
    """

    def __init__(
        self, startup: str, startup_variables: tuple[str, ...] = (), before_threads: str = ""
    ) -> None:
        self._before_threads = before_threads
        self._startup, self._startup_variables = startup, startup_variables
        self._started_with: dict[str, str] = {}
        self._process: _Connection | None = None
        self._lock = threading.RLock()
        self._holders = 0
        self._spoiled = False
        self._idle: threading.Timer | None = None
        atexit.register(self.stop)

    @property
    def pid(self) -> int | None:
        return self._process.popen.pid if self._process else None

    def stop(self) -> None:
        stopped, self._process, self._spoiled = self._process, None, False
        if stopped:
            stopped.end()

    def _stop_if_idle(self) -> None:
        with self._lock:
            if self._idle is threading.current_thread():
                self.stop()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the process for several tasks, even if the first tells that it is `spoiled`."""
        with self._lock:
            if self._idle:
                self._idle.cancel()
            self._idle = None
            self._holders += 1
            try:
                yield
            finally:
                self._holders -= 1
                if not self._holders and self._spoiled:
                    self.stop()
                if not self._holders and self._process:
                    self._idle = threading.Timer(IDLE_SECONDS, self._stop_if_idle)
                    self._idle.daemon = True
                    self._idle.start()

    def settings_in(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The variables that count only when the process starts."""
        return {k: v for k, v in environment.items() if k.startswith(self._startup_variables)}

    def _warm(self, environment: Mapping[str, str]) -> _Connection:
        known = self._process
        usable = known and known.owner == os.getpid() and known.child.is_running
        if known and usable and self.settings_in(environment) == self._started_with:
            return known
        self.stop()
        process = self._process = _Connection(environment, self._before_threads)
        self._started_with = self.settings_in(environment)
        request = pickle.dumps((self._startup, None, None, pickle.dumps(())))
        try:
            _, error = process.ask(request, Limits(_STARTUP_SECONDS, 1024))
        except WorkerLost as lost:
            error = ClinicError(f"The worker process did not start: {lost}\n{lost.log[-2000:]}")
        if error:
            raise error
        return process

    def run(
        self,
        task: str,
        *args: Any,
        environment: Mapping[str, str],
        limits: Limits,
        folder: str | None = None,
        waiting: Callable[[], None] = lambda: None,
        on_news: News = lambda news: None,
    ) -> Any:
        """Call "module:function" there. Its arguments and result must pickle."""
        request = pickle.dumps((task, folder or os.getcwd(), dict(environment), pickle.dumps(args)))
        with self.held():
            try:
                process = self._warm(environment)
                result, error = process.ask(request, limits, waiting, on_news)
            except BaseException:  # Ctrl-C too
                self.stop()
                raise
            self._spoiled |= process.told.get("spoiled", False)
        if error:
            raise error
        return result
