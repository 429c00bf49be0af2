"""From a program's journal to its report. The experiments run here, on copies."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from graphclinic.catalogue.findings import UNKNOWN, Finding
from graphclinic.diagnosis import gaps
from graphclinic.diagnosis.detectors import eager_calls
from graphclinic.diagnosis.detectors.table import Clue, cause, clues, known
from graphclinic.diagnosis.examination import RUN_MODES, Examination
from graphclinic.diagnosis.findings import report_of
from graphclinic.diagnosis.progress import Progress
from graphclinic.diagnosis.report import NO_VERDICT, Report
from graphclinic.engine.experiment import Experiment
from graphclinic.engine.modes import Mode, Way
from graphclinic.engine.observations import Event, Failure, Outline, Repeat
from graphclinic.errors import ClinicError, OwnFailure
from graphclinic.processes import Limits
from graphclinic.processes.trees import Terminated
from graphclinic.programs import detectors, fit_detectors, habits, last_error, on_a_chip  # noqa: F401
from graphclinic.programs.head_start import experiment_on
from graphclinic.programs.journal import (
    Copy,
    Drift,
    EagerStep,
    End,
    Fit,
    Journal,
    Loss,
    LossScale,
    Moment,
    Note,
    Part,
    Sighting,
    ThreadFailed,
    Work,
)
from graphclinic.programs.omissions import Omissions
from graphclinic.programs.report import ProgramReport

# Frozen state only matters if the function is called more than once.
_FROZEN = {
    known(each) for each in ("frozen-python-state", "frozen-python-random", "python-side-effect")
}
_CALL = re.compile(r"At (?:call (\d+)|(the second) call): ")


class Review:
    def __init__(
        self, journal: Journal, files: Sequence[str], limits: Limits, xla: bool, chip: str | None
    ) -> None:
        self._journal, self._files, self._limits = journal, tuple(files), limits
        self._xla, self._chip = xla or bool(chip), chip
        self._parts = {part.key: part for part in journal.parts()}
        self._outcomes: dict[int, dict[str, str]] = {}
        self._findings: list[Finding] = []
        self._advice: list[Finding] = []
        self._notes = [note.text for note in journal.all(Note)]
        self._omissions = Omissions(journal)
        self._progress = Progress()
        self._named_a_nan = self._has_python_error = False
        self._on_chip: dict[int, dict[str, Any]] = {}
        self._work = [work for work in journal.all(Work) if work.kind != "new value"]

    def report(self, end: End, program: Sequence[str]) -> ProgramReport:
        """`program` is the files that ran under watch. A notebook's other cells are not judged."""
        try:
            with self._progress:
                if end.how != "terminated":
                    self._examine_all(end)
        except KeyboardInterrupt as interruption:
            if end.how == "raised" and not self._findings:
                self._add_error(end)
            how: Any = "terminated" if isinstance(interruption, Terminated) else "interrupted"
            end = End(how, end.moment)
        except ClinicError as failure:
            self._omissions.add(gaps.own_failure(f"Some experiments were not made: {failure}"))
        for thread in self._journal.all(ThreadFailed):
            self._add_error(thread.end, "A thread of the program")
        is_cut_short = end.how not in ("finished", "raised")
        written = habits.read(program) if self._parts and not is_cut_short else ()
        sightings = (replace(each, files=self._files) for each in self._journal.all(Sighting))
        for seen in (*sightings, *self._journal.all(Fit), *written):
            self._add(clues(seen))
        self._add_repeated_work()
        if is_cut_short and end.moment.step:
            self._notes.append(f"The program was stopped after {end.moment.step} training steps.")
        timeline = [(w.kind, w.moment.seconds, w.seconds) for w in self._work]
        timeline += [("loss", each.moment.seconds, each.value) for each in self._journal.all(Loss)]
        findings = _distinct(self._findings)
        taken = {(each.id, each.file, each.line) for each in findings}
        advice = [a for a in _distinct(self._advice) if (a.id, a.file, a.line) not in taken]
        examined = [
            part
            for part in self._parts.values()
            if self._outcomes.get(part.key)
            or part.kind == "eager tape"
            or (part.kind == "pipeline" and part.unseen)  # its tracing and its stages were
        ]
        incomplete = self._omissions.gaps(end, examined, self._xla, bool(findings))
        return ProgramReport(
            {},
            findings,
            tuple(dict.fromkeys([*(gap.reason for gap in incomplete), *self._notes])),
            advice,
            tuple(incomplete),
            _interrupted=end.how in ("interrupted", "terminated"),
            watched=self._watched(),
            not_watched=list(dict.fromkeys(self._omissions.not_watched)),
            _timeline=timeline,
        )

    def _examine_all(self, end: End) -> None:
        """The error that ended the program comes first, and then the first NaN."""
        fatal = self._parts.get(end.key) if end.key is not None else None
        if fatal and fatal.calls <= 1:
            self._examine(fatal)
        copy_failed = fatal and "error" in self._outcomes.get(fatal.key, {}).values()
        explained = copy_failed and (self._findings or self._has_python_error)
        if end.how == "raised" and not (explained or (fatal and self._repeat_failure(fatal))):
            self._add_error(end)
        if fatal and self._findings:
            raised = [s for s in self._journal.all(Sighting, fatal.key) if s.kind == "raised"]
            if raised:
                self._findings[0] = last_error.with_its_batch(self._findings[0], raised[-1])
        for step in self._journal.all(EagerStep):
            self._read_eager_step(
                step, first=bool(end.failure and re.search("None|No gradients", end.failure.text))
            )
        sightings = [seen for seen in self._journal.all(Sighting) if seen.kind == "NaN"]
        for seen in sightings:
            if not self._named_a_nan:
                self._replay(seen)
        for part in self._parts.values():
            if part.key not in self._outcomes:
                self._examine(part)
            self._look_for_drift(part)
        self._settle_new_values()
        if sightings and not self._named_a_nan:
            part = self._parts[sightings[0].key]
            observed = (
                f"{part.at(sightings[0].moment)}: a NaN or an infinity first shows. "
                "It could not be made again, so its op is not known."
            )
            self._add([Clue(part.place, observed)])

    def _add(self, found: Iterable[Clue], first: bool = False) -> None:
        report = report_of({}, list(found), [], Outline(files=self._files))
        self._take(report, "", first)

    def _take(self, report: Report, where: str, first: bool = False) -> None:
        def placed(each: Finding) -> Finding:
            return replace(each, observed=where + each.observed)

        at = 0 if first else len(self._findings)
        self._findings[at:at] = map(placed, report.findings)
        self._advice += map(placed, report.advice)
        notes = gaps.other_notes(report.notes, report.incomplete)
        self._notes += (n if n.startswith("Compiled for") else where + n for n in notes)

    def _add_error(self, end: End, subject: str = "The program") -> None:
        if not (failure := end.failure):
            return
        if failure.refusal:
            self._omissions.add(gaps.refused(f"{subject} was stopped.", failure.refusal))
            return
        part = self._parts.get(end.key) if end.key is not None else None
        leaks = [seen.detail for seen in self._journal.all(Sighting) if seen.kind == "leak"]
        clue = last_error.explain(failure, end.moment, part, leaks, self._files, subject)
        if failure.traceback and (clue.fault == UNKNOWN or not end.used_tensorflow):
            self._omissions.add(gaps.python_error(subject, failure))
        else:
            self._add([clue], first=True)

    def _experiment(self, copy: Copy) -> Experiment:
        begun = self._journal.begun.pop((copy.key, copy.purpose), None)
        experiment = begun or experiment_on(copy, self._journal, self._limits)
        experiment.outline = replace(copy.outline, files=self._files)
        name = self._parts[copy.key].name
        experiment.on_wait = lambda doing: self._progress(f"{name}: {doing}")
        return experiment

    def _copies(self, part: Part, purpose: str) -> list[Copy]:
        return [copy for copy in self._journal.all(Copy, part.key) if copy.purpose == purpose]

    def _diagnose(
        self, part: Part, copy: Copy, modes: Sequence[Mode], chip: str | None = None
    ) -> tuple[Report, Examination, Experiment] | None:
        try:
            experiment = self._experiment(copy)
            examination = Examination(experiment, False, chip, modes)
            return examination.report(), examination, experiment
        except OwnFailure as failure:
            self._omissions.add(gaps.own_failure(f"In {part.name}: {failure}"))
        except ClinicError as refusal:
            self._omissions.skip(part, f"its copy could not be run ({refusal})")
        return None

    def _take_gaps(self, part: Part, report: Report) -> None:
        for gap in report.incomplete:
            self._has_python_error |= bool(gap.traceback)
            self._omissions.add(replace(gap, reason=f"In {part.name}: {gap.reason}"))
        if NO_VERDICT in report.outcomes.values():
            self._omissions.not_watched.append(f"{part.name}: some runs gave no verdict")

    def _examine(self, part: Part) -> None:
        self._outcomes[part.key] = {}
        asks_xla = self._xla and part.kind != "pipeline"
        if asks_xla and part.kind == "eager tape":
            why = "it runs eagerly, and so it was not tried under XLA"
            self._omissions.skip(part, why, "Put the step into a tf.function, and run this again.")
        modes = RUN_MODES if asks_xla else RUN_MODES[: RUN_MODES.index(part.mode) + 1]
        for copy in self._copies(part, "first call"):
            if not (done := self._diagnose(part, copy, modes, self._chip if asks_xla else None)):
                return
            report, examination, experiment = done
            if self._failed_alone(part, report, experiment):
                return
            self._outcomes[part.key] = report.outcomes
            self._named_a_nan |= "nonfinite" in report.outcomes.values() and bool(report.findings)
            self._take_gaps(part, report)
            self._take(_as_the_program_runs(report, part), f"{part.at(copy.moment)}: ")
            if verdict := examination.tpu_verdict:
                searches = part.trains or not any(p.trains for p in self._parts.values())
                self._on_chip[part.key] = on_a_chip.measure(experiment, verdict, searches)
            if any(map(detectors.is_users_root, experiment.run(Way(part.mode)).ops)):
                self._look_at_the_end(part)

    def _repeat_failure(self, part: Part) -> bool:
        """Whether a copy, given the call that failed, also fails and shows why."""
        for copy in self._copies(part, "failed call"):
            modes = RUN_MODES[: RUN_MODES.index(part.mode) + 1]
            report = (self._diagnose(part, copy, modes) or [None])[0]
            same_call = copy.moment.call == part.calls
            if report and same_call and report.outcomes[part.mode] == "error" and report.findings:
                self._take(Report({}, report.findings[:1]), f"{part.at(copy.moment)}: ")
                return True
        return False

    def _failed_alone(self, part: Part, report: Report, experiment: Experiment) -> bool:
        """The program has caught its own error, or the copy lacks something of the original."""
        sightings = self._journal.all(Sighting, part.key)
        raised = any(seen.kind == "raised" and seen.moment.call == 1 for seen in sightings)
        failed = "error" in (report.outcomes[part.mode], report.outcomes["eager"])
        dropped_check = report.outcomes["xla"] == "mismatch"
        if not failed or dropped_check or (raised and self._is_fatal(part)):
            return False
        if raised:
            why = "its first call raised an error, which the program caught"
            self._omissions.skip(part, why, "Let that error end the program, and run this again.")
            return True
        why = "its copy failed, although the program's own call did not"
        if (
            failure := experiment.run(Way(Mode.EAGER)).failure
            or experiment.run(Way(part.mode)).failure
        ):
            why += f" ({failure.brief})"
        if accelerator := experiment.surroundings.accelerator:
            why += f". The copy runs on a CPU, and the program has a {accelerator}"
        self._omissions.skip(part, why)
        return True

    def _look_at_the_end(self, part: Part) -> None:
        for copy in self._copies(part, "last call"):
            where = f"In {part.name}, after step {copy.moment.step}: "
            for call in self._experiment(copy).run(Way(Mode.EAGER)).calls[:1]:
                found = clues(detectors.Trained(call.trace)) if call.trace else ()
                self._add(replace(clue, observed=where + clue.observed) for clue in found)

    def _is_fatal(self, part: Part) -> bool:
        ends = self._journal.all(End)
        return not ends or ends[-1].key == part.key

    def _read_eager_step(self, step: EagerStep, first: bool) -> None:
        part = self._parts[step.key]
        is_first = step is self._journal.all(EagerStep, step.key)[0]
        scales = (s for s in self._journal.all(LossScale, step.key) if s.step == step.moment.step)
        events = [*step.trace.events, *(Event("loss scale", None, (s.scale,)) for s in scales)]
        found, has_nan = eager_calls.read_tape(
            replace(step.trace, events=events), part.place, is_first
        )
        self._named_a_nan |= has_nan and bool(found)
        self._add(
            (replace(c, observed=f"{part.at(step.moment)}: {c.observed}") for c in found), first
        )

    def _replay(self, seen: Sighting) -> None:
        part = self._parts[seen.key]
        for copy in self._copies(part, "before NaN"):
            if not (done := self._diagnose(part, copy, [Mode.EAGER])):
                return
            report, _, experiment = done
            if report.outcomes["eager"] == "ok" and part.mode is Mode.XLA:
                report = Examination(experiment, False).report()
            if "nonfinite" in report.outcomes.values():
                self._named_a_nan = True
                for each in report.findings:
                    where = part.at(_moment_of(each, copy, seen, part.trains))
                    bare = replace(each, observed=_CALL.sub("", each.observed))
                    self._take(Report({}, [bare]), f"{where}, replayed: ")

    def _look_for_drift(self, part: Part) -> None:
        baselines = self._copies(part, "as traced")
        for copy in self._copies(part, "changed"):
            traced = [each for each in baselines if each.moment.seconds <= copy.moment.seconds][-1:]
            task, doing = "graphclinic.programs.staleness:drift", "tracing it again"
            try:
                drift = traced and self._experiment(copy).ask(task, doing, traced[0].packed)
            except ClinicError as refusal:
                drift = Failure("ours", str(refusal))
            if isinstance(drift, Failure) and "Unknown variable" in drift.text:
                drift = Drift(None, False)  # it would train weights that it does not now
            if isinstance(drift, Failure):
                why = f"after `{copy.changed[0]}` changed, it could not be traced again"
                self._omissions.skip(part, f"{why} ({drift.brief})")
                return
            if drift:
                names = " and ".join(f"`{path}`" for path in copy.changed[:2])
                observed = (
                    f"{part.at(copy.moment)}: {names} had changed, so it would now be traced "
                    "otherwise. The program goes on running the old trace."
                )
                clue = Clue(drift.place or part.place, observed)
                stale = detectors.Stale(
                    copy.changed, drift.other_variables, clue, self._files, part.name
                )
                vague = f"In {part.name},"  # that it differs as a graph, for no known cause
                self._findings = [
                    each
                    for each in self._findings
                    if not (
                        each.id == UNKNOWN
                        and each.observed.startswith(vague)
                        and "as a graph." in each.observed
                    )
                ]
                self._add([cause(stale)])
                return

    def _settle_new_values(self) -> None:
        """A call with a new value has compiled if a copy does, when it is given two of them."""
        blamed: dict[int, Repeat] = {}
        for copy in self._journal.all(Copy):
            if copy.purpose == "new value" and self._outcomes.get(copy.key):
                again = self._experiment(copy).repeats(compiles=True)
                if values := [each for each in again if each.change == "value"]:
                    blamed[copy.key] = values[0]
        for work in self._journal.all(Work):
            if work.kind == "new value" and work.key in blamed:
                repeat = replace(blamed[work.key], call=work.moment.call - 1)
                self._work.append(replace(work, kind="compilation", repeats=(repeat,)))
        self._work.sort(key=lambda work: work.moment.seconds)

    def _groups(self) -> Iterator[tuple[list[Part], list[Work]]]:
        """The parts that come from one line, with their traces and compilations."""
        groups = defaultdict(list)
        for part in self._parts.values():
            groups[part.name, part.place, part.mode].append(part)
        for alike in groups.values():
            keys = {part.key for part in alike}
            yield alike, [work for work in self._work if work.key in keys]

    def _add_repeated_work(self) -> None:
        for alike, work in self._groups():
            if alike[0].kind == "function":
                self._add(detectors.made_anew(alike, work))
            elif alike[0].kind == "keras step":
                self._add(clues(detectors.Steps(alike, sum(each.seconds for each in work))))
            for part in alike[:10]:
                self._add(detectors.repeated_work(part, [w for w in work if w.key == part.key]))

    def _watched(self) -> list[dict[str, Any]]:
        return [
            {
                "name": first.name,
                "kind": first.kind,
                "file": first.place and first.place.file,
                "line": first.place and first.place.line,
                "mode": str(first.mode),
                "calls": sum(part.calls for part in (first, *others)),
                "traces": sum(each.kind == "trace" for each in work),
                "seconds_tracing_and_compiling": round(sum(each.seconds for each in work), 3),
                "outcomes": self._outcomes.get(first.key, {}),
                "tpu": self._on_chip.get(first.key),
            }
            for (first, *others), work in self._groups()
        ]


def _moment_of(replayed: Finding, copy: Copy, seen: Sighting, trains: bool) -> Moment:
    """A replay counts its calls from its own start, and ends with the one that was seen."""
    found = _CALL.search(replayed.observed)
    earlier = copy.outline.calls - (int(found[1] or 2) if found else 1)
    if earlier < 0:
        return seen.moment
    step = copy.moment.step - earlier * trains
    return replace(seen.moment, step=step, call=seen.moment.call - earlier)


def _as_the_program_runs(report: Report, part: Part) -> Report:
    """What takes a call that the program never makes is only advice."""

    def is_moot(finding: Finding) -> bool:
        if part.kind == "pipeline":  # a NaN in raw data may be a missing value
            return finding.id == UNKNOWN
        return part.calls == 1 and (
            finding.id in _FROZEN or "At the second call" in finding.observed
        )

    moot = [
        each
        for each in report.findings
        if is_moot(each) and "error" not in report.outcomes.values()
    ]
    findings = [each for each in report.findings if each not in moot]
    notes = tuple(note for note in report.notes if "only as a graph" not in note)
    return replace(report, findings=findings, advice=[*report.advice, *moot], notes=notes)


def _distinct(findings: Iterable[Finding]) -> list[Finding]:
    first: dict[object, Finding] = {}
    for each in findings:
        first.setdefault((each.id, each.file, each.line), each)
    return list(first.values())
