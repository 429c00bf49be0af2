"""Marking one notebook. This is a process of its own, so no student's code meets another's.

It reads job.json in the folder that it is given, and leaves marks.json there. The folder above that
one is the grader's scratch folder.
"""

import json
import math
import os
import shutil
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import psutil

from graphclinic.errors import ClinicError
from graphclinic.exercises.answers import Answer, examine
from graphclinic.exercises.sheets import Task, find_task
from graphclinic.grading.kernel import Kernel
from graphclinic.grading.marks import Limits, Mark, Outcome
from graphclinic.grading.submission import defines
from graphclinic.processes.trees import end_all, family, wait_for

_STATUS = {"timeout": "timeout", "crash": "crashed", "memory": "out of memory"}
_SLOTS = ("check-*", "defined", "later", "other-*")  # see the collector
_CELLS_IN_A_NOTEBOOK = 10  # a whole notebook may take as long as this many endless cells


@dataclass
class _Run:
    scratch: Path
    exercises: Sequence[str]
    code: Sequence[str]
    limits: Limits
    mishaps: dict[int, tuple[str, str]] = field(default_factory=dict)  # by cell: status, words
    skipped: set[int] = field(default_factory=set)
    spent: float = 0.0

    @property
    def answers(self) -> Path:
        return self.scratch / "answers"

    def _note_errors(self, index: int) -> None:
        errors = self.answers / "errors"
        if errors.exists():
            first = errors.read_text(encoding="utf-8", errors="replace").partition("\n")[0]
            self.mishaps.setdefault(index, ("error", f"raised {first}"))
            errors.unlink()

    def _through(self, kernel: Kernel) -> bool:
        """False if a cell took the kernel with it."""
        seconds = self.limits.cell_seconds
        for index, source in enumerate(self.code):
            if index in self.skipped:
                continue
            if self.spent > _CELLS_IN_A_NOTEBOOK * seconds:
                self.mishaps[index] = ("timeout", "was not reached in the notebook's time")
                continue
            started = time.monotonic()
            ending = kernel.run(source, seconds)
            self.spent += time.monotonic() - started
            if ending != "finished":
                words = {
                    "timeout": f"was stopped after {seconds:g} seconds",
                    "crash": "killed the kernel",
                    "memory": f"took more than {self.limits.memory_gb:g} GB",
                }
                self.mishaps[index] = (_STATUS[ending], words[ending])
                if ending != "timeout" or not kernel.interrupt():
                    self.skipped.add(index)
                    return False
            self._note_errors(index)
        return True

    def collect(self) -> None:
        """Run the cells. Start again in a new kernel, without any cell that ruins one."""
        self.answers.mkdir()
        install = (
            "__import__('graphclinic.grading.collector', fromlist=['install'])"
            f".install(get_ipython(), {list(self.exercises)!r}, {str(self.answers)!a})"
        )
        while True:
            (self.answers / "errors").unlink(missing_ok=True)
            with closing(Kernel(self.scratch / "copy", self.scratch, self.limits.memory_gb)) as k:
                k.prepare(install)
                if self._through(k):
                    return

    def _copies(self, task: Task, ending: str, slots: Sequence[str]) -> list[bytes]:
        folder = self.answers / task.id
        files = [f for slot in slots for f in sorted(folder.glob(f"{slot}.{ending}"), reverse=True)]
        return list(dict.fromkeys(file.read_bytes() for file in files))

    def _judged(self, lab: str, task: Task, answer: Answer) -> Mark:
        try:
            verdict = examine(task, answer, self.limits.seconds, self.limits.memory_gb)
        except Exception as error:  # the answer broke the check itself, which costs only this one
            return Mark(lab, task.id, "error", f"{error}".strip().rpartition("\n")[2])
        lost = _STATUS.get(verdict.kind or "") if verdict.status == "wrong" else None
        return Mark(lab, task.id, lost or verdict.status, str(verdict), verdict.advice)

    def _best(self, lab: str, task: Task, ending: str) -> Mark | None:
        """A right one among the answer's copies, or else the one at its last check."""
        marks = []
        for slots in (_SLOTS, ["mended"]):
            for packed in self._copies(task, ending, slots):
                marks.append(self._judged(lab, task, Answer(packed, ending == "untouched")))
                if marks[-1].points:
                    return marks[-1]
            # A helper's cell may stand below the check, and have been run before it.
            if not marks or "NameError" not in marks[0].feedback:
                break
        return next(
            (m for m in marks if "NameError" not in m.feedback), marks[0] if marks else None
        )

    def mark(self, exercise: str) -> Mark:
        sheet, task = find_task(exercise)
        lab = sheet.stem
        attempt = self._best(lab, task, "attempt")
        if attempt and attempt.points:
            return attempt
        starter = self._best(lab, task, "untouched")  # may have been mended from another cell
        if starter and starter.points:
            return starter
        if attempt:
            return attempt
        if problems := self._copies(task, "problem", _SLOTS):
            return Mark(lab, task.id, "wrong", problems[0].decode(errors="replace"))
        for index, (status, words) in sorted(self.mishaps.items(), reverse=True):
            if defines(self.code[index], task):
                return Mark(lab, task.id, status, f"Code cell {index + 1} {words}.")
        return starter or Mark(lab, task.id, "missing", f"No cell defines `{task.answer}`.")


def _is_running(grader: int) -> bool:
    with suppress(psutil.Error):
        return bool(psutil.Process(grader).status() != psutil.STATUS_ZOMBIE)
    return False


def _end_children() -> list[psutil.Process]:
    children = family(os.getpid())[:-1]
    end_all(children)
    return children


def _cut_marking_short_without(grader: int) -> None:
    """Once the grader has gone, end every kernel and worker, so that the marking soon returns."""
    while True:
        time.sleep(0.2)
        if not _is_running(grader):
            _end_children()


def _tidy_up(scratch: Path) -> None:
    """A grader that is killed cannot remove its scratch folder, so this process does it."""
    wait_for(_end_children(), math.inf)
    with suppress(OSError):
        os.chdir(scratch.parent)  # Windows removes no folder that is in use
    shutil.rmtree(scratch, ignore_errors=True)


def _mark(job: dict[str, Any], scratch: Path) -> None:
    run = _Run(scratch, job["exercises"], job["code"], Limits(**job["limits"]))
    try:
        run.collect()
    except ClinicError as error:
        sys.exit(str(error))
    marks = [run.mark(exercise) for exercise in run.exercises]
    notes = [f"code cell {i + 1} {words}" for i, (_, words) in sorted(run.mishaps.items())]
    (scratch / "marks.json").write_text(json.dumps(asdict(Outcome(marks, notes))), encoding="utf-8")


def main(scratch: Path) -> None:
    job = json.loads((scratch / "job.json").read_text(encoding="utf-8"))
    threading.Thread(target=_cut_marking_short_without, args=(job["grader"],), daemon=True).start()
    try:
        _mark(job, scratch)
    finally:
        # The thread that marks also tidies up, so that nothing is written during the removal.
        if not _is_running(job["grader"]):
            _tidy_up(scratch.parent)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
