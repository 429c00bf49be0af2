"""A rehearsal's steps: a line of pass or FAIL for each, and a log of all that it printed."""

import re
import shlex
import shutil
import subprocess
import textwrap
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from graphclinic.processes import Child

CHECKOUT = Path(__file__).resolve().parents[2]


class StepFailed(Exception):
    pass


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise StepFailed(complaint)


@dataclass(frozen=True)
class Log:
    path: Path

    def write(self, text: str) -> None:
        with open(self.path, "a", encoding="utf-8") as file:
            print(text, file=file)

    def run(self, *command: object, timeout: float = 3600, **options: Any) -> str:
        """What the command prints. It fails the step unless it ends with status 0."""
        words = [str(word) for word in command]
        self.write(f"$ {shlex.join(words)}")
        # Pipes, since Python under Wine takes no other standard streams.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(words, encoding="utf-8", errors="replace", **pipes, **options)
        try:
            printed = process.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired as late:
            self.write((late.output or b"").decode(errors="replace"))
            raise StepFailed(f"not finished after {timeout:g} s") from None
        finally:
            Child(process).close()
        self.write(printed)
        last_words = "\n".join(printed.strip().splitlines()[-15:])
        require(process.returncode == 0, last_words or f"status {process.returncode}")
        return printed


Step = Callable[[Log], None]


@dataclass(frozen=True)
class Rehearsal:
    preparation: dict[str, Step]  # always run, and nothing can pass without them
    steps: dict[str, Step]
    finish: Callable[[], None] = lambda: None
    last: str = ""  # a step that changes the environment, and so waits for all others
    caveat: str = ""  # what a pass does not show. It is printed first, and again with the result


def chosen(steps: Mapping[str, Step], parts: Sequence[str]) -> dict[str, Step]:
    for part in parts:
        if not any(part in name for name in steps):
            raise LookupError(f"no step has {part!r} in its name; --list shows them")
    return {name: steps[name] for name in steps if any(part in name for part in parts or [""])}


def _passes(name: str, step: Step, logs: Path) -> bool:
    log, started = Log(logs / (re.sub(r"\W+", "-", name) + ".log")), time.monotonic()
    try:
        step(log)
        complaint = None
    except Exception as error:
        log.write(traceback.format_exc())
        complaint = str(error) if isinstance(error, StepFailed) else repr(error)
    seconds = time.monotonic() - started
    print(f"{'pass' if complaint is None else 'FAIL'} {seconds:5.0f} s  {name}", flush=True)
    if complaint is not None:
        print(textwrap.indent(f"{complaint}\nAll of it is in {log.path}", " " * 6), flush=True)
    return complaint is None


def perform(rehearsal: Rehearsal, steps: Mapping[str, Step], folder: Path, jobs: int = 1) -> int:
    """Returns the exit status. A second rehearsal of the same place waits for this one."""
    if rehearsal.caveat:
        print(rehearsal.caveat, flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "in-use"):
        logs = folder / "logs"
        shutil.rmtree(logs, ignore_errors=True)
        logs.mkdir()
        pool = ThreadPoolExecutor(jobs)
        try:
            if not all(_passes(*each, logs) for each in rehearsal.preparation.items()):
                print("No other step can run without that one.")
                return 1
            names = [name for name in steps if name != rehearsal.last]
            passed = list(pool.map(lambda name: _passes(name, steps[name], logs), names))
            failed = [name for name, ok in zip(names, passed, strict=True) if not ok]
            if (last := rehearsal.last) in steps and not _passes(last, steps[last], logs):
                failed.append(last)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            rehearsal.finish()
    print(f"{len(steps) - len(failed)} of {len(steps)} steps passed. {rehearsal.caveat}".strip())
    if failed:
        print("Failed:", *failed)
    return int(bool(failed))


def copy_checkout(target: Path, log: Log) -> None:
    """Its files as they are now, committed or not. Only a .venv in the target is kept."""
    target.mkdir(parents=True, exist_ok=True)
    for old in target.iterdir():
        if old.name != ".venv":
            shutil.rmtree(old) if old.is_dir() else old.unlink()
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in log.run(*listing, cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(CHECKOUT / name, target / name)
