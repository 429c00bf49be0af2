"""A whole script or notebook. Each draft is run and watched in a scratch view of its folder."""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphclinic.errors import ClinicError
from graphclinic.processes import scratch
from graphclinic.programs import scripts
from graphclinic.programs.api import Options
from graphclinic.programs.head_start import HeadStart, experiment_on
from graphclinic.programs.journal import Copy, End, Journal
from graphclinic.programs.launch import Launch
from graphclinic.programs.report import ProgramReport
from graphclinic.programs.supervisor import run_program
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

    def notes(self) -> list[str]:
        times = "once" if self._runs == 1 else f"{self._runs} times"
        return [f"{self._path.name} was run {times}. What it wrote went to a scratch folder."]

    def _run(self, lines: list[tuple[str, int]] | None, **options: Any) -> Journal:
        """Run the draft that is in place. Its folder lasts, because its copies read from there."""
        self._runs += 1
        setup = f"{draft_run.__name__}:prepare"
        launch = Launch(str(self._path), self._arguments, self._options.steps, True, setup, lines)
        journal = run_program(launch, scratch.new_folder(self.folder), **options)
        if journal.all(End)[-1].how in ("interrupted", "terminated"):
            raise KeyboardInterrupt
        return journal

    def diagnose(self, draft: Draft) -> State:
        print(
            f"fix: running {self._path.name}{' with a patch' if draft.edited else ''}",
            file=sys.stderr,
        )
        with self.in_place(draft):
            files = scripts.code_files(self._path)
            journal = self._run(
                None, output=_STANDARD_ERROR, meanwhile=HeadStart(self._options.limits)
            )
            report = self._options.review(journal, files, whole=True)
            if report._interrupted:
                raise KeyboardInterrupt
            end = journal.all(End)[-1]
            return State(draft, report, self._parts(journal, report), end.moment.step, _ending(end))

    def helpers(self, state: State, lines: list[tuple[str, int]]) -> list[CopiedCall]:
        with self.in_place(state.draft):
            journal = self._run(lines, output=subprocess.DEVNULL, errors=subprocess.DEVNULL)
        if state.ending == "finished" and _ending(journal.all(End)[-1]) != "finished":
            raise NotShown("the run that looks for callers of the changed code did not finish")
        files = scripts.code_files(self._path)
        return self.copied_calls(journal.all(CallCopy), files, self._options.limits)

    def _parts(self, journal: Journal, report: ProgramReport) -> list[Part]:
        outcomes = {each["name"]: each["outcomes"] for each in report.watched}
        files, found = tuple(scripts.code_files(self._path)), []
        for part in journal.parts():
            for copy in journal.all(Copy, part.key):
                if copy.purpose not in ("first call", "before NaN"):
                    continue
                with suppress(ClinicError):  # the report says that its input cannot be read
                    experiment = experiment_on(copy, journal, self._options.limits)
                    experiment.outline = replace(copy.outline, files=files)
                    # A tape outside a function may differentiate it.
                    gradients = part.kind == "function"
                    found.append(Part(part.name, experiment, outcomes[part.name], gradients))
        return found
