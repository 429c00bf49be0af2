"""A whole script or notebook. Each draft is run and watched, and may write no file."""

import json
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from graphclinic.engine import writes
from graphclinic.engine.experiment import Experiment
from graphclinic.engine.observations import Outline
from graphclinic.engine.packages import moved
from graphclinic.engine.worker import Surroundings
from graphclinic.processes import Limits
from graphclinic.programs import journal as records
from graphclinic.programs import scripts
from graphclinic.programs.api import Options, diagnose_program
from graphclinic.programs.journal import End, Journal
from graphclinic.programs.report import ProgramReport
from graphclinic.repair.draft import Draft
from graphclinic.repair.proof.callers import CopiedCall
from graphclinic.repair.sources import Sources
from graphclinic.repair.targets.base import NotShown, Part, State, Target

_STARTER = Path(__file__).with_name("guarded_run.py")
_Reviewer = Callable[[Journal, End], ProgramReport]


@dataclass(frozen=True)
class _Reviewed(Options):
    """Hands over the journal, which is gone once `diagnose_program` returns."""

    reviewer: _Reviewer | None = None

    def review(
        self, journal: Journal, files: Sequence[str], end: End | None = None, whole: bool = False
    ) -> ProgramReport:
        assert self.reviewer and end
        return self.reviewer(journal, end)


class Program(Target):
    most_drafts = 8

    def __init__(
        self, path: Path, arguments: Sequence[str], options: Options, folder: Path
    ) -> None:
        self._path, self._arguments, self._options = path, arguments, options
        super().__init__(Sources(self._files() if path.suffix == ".ipynb" else ()), folder)
        self.sources.read(path)
        self._runs = 0

    def _files(self) -> list[str]:
        return [*scripts.cells(self._path)] if self._path.suffix == ".ipynb" else [str(self._path)]

    def notes(self) -> list[str]:
        return [
            f"{self._path.name} was run {self._runs} time{'s' * (self._runs != 1)}, with its "
            "writes to files refused. Writes from other native code, such as TensorBoard's logs, "
            "are not caught, and happened each time."
        ]

    def diagnose(self, draft: Draft) -> State:
        states, started = [], time.perf_counter()

        def review(journal: Journal, end: End) -> ProgramReport:
            if end.how == "interrupted":
                raise KeyboardInterrupt
            seconds = time.perf_counter() - started
            failed = end.how == "exited" and end.detail not in ("SystemExit(0)", "SystemExit(None)")
            said = [end.failure.text if end.failure else end.detail]
            said += [note.text for note in journal.load().all(records.Note)]
            if refused := next((each for each in said if writes.REFUSAL in each), ""):
                at = "".join(re.findall("stopped( at .*?): ", refused))
                stopped = f"The program was stopped{at}, as it was about to write a file, start a "
                journal.write(records.Note(f"{stopped}process or connect. The rest was not run."))
                end = End("finished", end.moment)
            report = self._options.review(journal, self._files(), end, whole=True)
            if report._interrupted:
                raise KeyboardInterrupt
            notes = (each for each in report.notes if writes.REFUSAL not in each)
            named = tuple(each.replace(_STARTER.name, self._path.name) for each in notes)
            report, parts = replace(report, notes=named), self._parts(journal, report)
            ending: Any = (
                "cut short" if refused or failed else "raised" if end.failure else "finished"
            )
            states.append(State(draft, report, parts, end.moment.step, ending, seconds))
            return report

        self._runs += 1
        print(
            f"fix: running {self._path.name}",
            *["with a patch"][: bool(draft.edited)],
            file=sys.stderr,
        )
        options = _Reviewed(**asdict(self._options), reviewer=review)
        with self.in_place(draft):
            diagnose_program(
                _STARTER, [str(self.folder), str(self._path), *self._arguments], options, 2
            )
        return states[0]

    def helpers(self, state: State, lines: list[tuple[str, int]]) -> list[CopiedCall]:
        copies = Path(tempfile.mkdtemp(dir=self.folder))
        command = [sys.executable, _STARTER.with_name("helper_calls.py"), json.dumps(lines), copies]
        command += [self.folder, self._path, *self._arguments]
        self._runs += 1
        # This run counts no steps, so with --steps only the time limit ends it.
        steps, status = self._options.steps, None
        limit = 10 + 2 * state.seconds if steps else 60 + 10 * state.seconds
        with self.in_place(state.draft), suppress(subprocess.TimeoutExpired):
            run = subprocess.run([*map(str, command)], capture_output=True, timeout=limit)
            status = run.returncode
        if not steps and (status is None or (status and state.ending == "finished")):
            raise NotShown("the run that looks for callers of the changed code did not finish")
        found = [pickle.loads(each.read_bytes()) for each in sorted(copies.glob("*.call"))]
        if not all(found):
            raise NotShown("not every call of the changed function could be copied")
        return [CopiedCall(n, at, graph, self._experiment(*copy)) for n, at, graph, *copy in found]

    def _experiment(self, packed: bytes, outline: Outline, where: Surroundings) -> Experiment:
        limits = Limits(self._options.timeout, self._options.memory_gb)
        outline = replace(outline, files=tuple(self._files()))
        return Experiment(packed, outline, where, self.folder, limits)

    def _parts(self, journal: Journal, report: ProgramReport) -> list[Part]:
        outcomes = {each["name"]: each["outcomes"] for each in report.watched}
        found = []
        for part in journal.parts():
            for copy in journal.all(records.Copy, part.key):
                if copy.purpose in ("first call", "before NaN"):
                    packed = moved(copy.packed, self.folder)
                    experiment = self._experiment(packed, copy.outline, copy.surroundings)
                    # A tape outside a function may differentiate it.
                    gradients = part.kind == "function"
                    found.append(Part(part.name, experiment, outcomes[part.name], gradients))
        return found
