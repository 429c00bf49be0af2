"""A whole script or notebook. Each draft is run and watched in a scratch view of its folder."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphclinic.analyze.program import Options, ProgramAnalysis, analyze
from graphclinic.analyze.snapshots import Experiments
from graphclinic.errors import ClinicError
from graphclinic.messages import Message
from graphclinic.processes import scratch
from graphclinic.record import scripts
from graphclinic.record.launch import Launch
from graphclinic.record.recording import End, Recording, Snapshot
from graphclinic.record.supervisor import record
from graphclinic.repair.draft import Draft
from graphclinic.repair.proof.callers import CopiedCall
from graphclinic.repair.sources import Sources
from graphclinic.repair.targets import draft_run
from graphclinic.repair.targets.base import NotShown, Part, State, Target
from graphclinic.repair.targets.helper_calls import CallCopy

_STANDARD_ERROR = 2


def _ending(end: End) -> Any:
    if end.how == "raised":
        return "raised"
    return "cut short" if end.how == "refused" or end.status else "finished"


def _parts(
    recording: Recording, analysis: ProgramAnalysis, experiments: Experiments
) -> Iterator[Part]:
    outcomes = {each.parts[0].name: each.outcomes for each in analysis.watched}
    for part in recording.parts().values():
        for snapshot in recording.all(Snapshot, part.key):
            if snapshot.purpose in ("first call", "before NaN"):
                with suppress(ClinicError):  # The analysis says that its input cannot be read.
                    experiment = experiments.on(snapshot, recording)
                    # A tape outside a function may differentiate it.
                    gradients = part.kind == "function"
                    yield Part(part.name, experiment, outcomes[part.name], gradients)


class Program(Target):
    most_drafts = 8

    def __init__(
        self, path: Path, arguments: Sequence[str], options: Options, folder: Path
    ) -> None:
        self._path, self._arguments, self._options = path, list(arguments), options
        cells = scripts.cells(path) if path.suffix == ".ipynb" else ()
        super().__init__(Sources(cells), folder)
        self.sources.read(path)
        self._runs = 0

    def notes(self) -> list[Message]:
        return [Message("program_was_run", name=self._path.name, runs=self._runs)]

    def _run(self, lines: list[tuple[str, int]] | None, **options: Any) -> Recording:
        """Run the draft that is in place. Its folder lasts, because its copies read from there."""
        self._runs += 1
        setup = f"{draft_run.__name__}:prepare"
        launch = Launch(str(self._path), self._arguments, self._options.steps, True, setup, lines)
        recording = record(launch, scratch.new_folder(self.folder), **options)
        if recording.end.how in ("interrupted", "terminated"):
            raise KeyboardInterrupt
        return recording

    def diagnose(self, draft: Draft) -> State:
        print(
            f"fix: running {self._path.name}{' with a patch' if draft.edited else ''}",
            file=sys.stderr,
        )
        with self.in_place(draft):
            files, experiments = scripts.code_files(self._path), Experiments(self._options.limits)
            recording = self._run(None, output=_STANDARD_ERROR, meanwhile=experiments.start_early)
            analysis = analyze(recording, self._options, files, experiments)
            if analysis.interrupted:
                raise KeyboardInterrupt
            parts = list(_parts(recording, analysis, experiments))
            return State(draft, analysis, parts, analysis.steps, _ending(recording.end))

    def helpers(self, state: State, lines: list[tuple[str, int]]) -> list[CopiedCall]:
        with self.in_place(state.draft):
            recording = self._run(lines, output=subprocess.DEVNULL, errors=subprocess.DEVNULL)
        if state.ending == "finished" and _ending(recording.end) != "finished":
            raise NotShown("callers_not_found")
        files = scripts.code_files(self._path)
        return self.copied_calls(recording.all(CallCopy), files, self._options.limits)
