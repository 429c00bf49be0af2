"""The analysis of a program's recording."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from graphclinic.analyze import eager_calls, errors, gaps, repeats, tpu_memory
from graphclinic.analyze.function import RUN_MODES, Examination, modes_up_to
from graphclinic.analyze.omissions import Omissions
from graphclinic.analyze.progress import Progress
from graphclinic.analyze.results import NO_VERDICT, Analysis, finished
from graphclinic.analyze.snapshots import Experiments
from graphclinic.engine.experiment import Experiment
from graphclinic.engine.modes import Mode, RunConfig
from graphclinic.engine.observations import ApiCall, Event, Failure, FunctionInfo, Repeat, Trace
from graphclinic.errors import ClinicError, OwnFailure
from graphclinic.faults import faults
from graphclinic.faults.entries import UNKNOWN
from graphclinic.faults.rules import Context, Diagnostic, detect, detectors, first_cause
from graphclinic.faults.symptoms.calls import StepAfterTraining, TrainingStep, is_users_root
from graphclinic.faults.symptoms.errors import FailedAfterLeak, FailedInPipeline, FailedOnBatch
from graphclinic.faults.symptoms.traces import StaleTrace
from graphclinic.messages import Message
from graphclinic.processes import Limits
from graphclinic.processes.trees import Terminated
from graphclinic.record.endings import ThreadFailed
from graphclinic.record.in_process import CallbackLeftOut
from graphclinic.record.recording import End, Moment, Part, Recording, Snapshot
from graphclinic.record.watchers.calls import CallFailed, FirstBadNumber, TensorLeaked, Work
from graphclinic.record.watchers.losses import Loss
from graphclinic.record.watchers.tapes import EagerStep, LossScale
from graphclinic.tpu.environment import require_compiler

# How TensorFlow's message shows that an error outside any watched function came from a graph.
_IN_GRAPH = re.compile(
    "Graph execution error|in user code|automatically infer|[Ss]ymbolic|FuncGraph"
)


_THE_PROGRAM = Message("the_program")


@dataclass(frozen=True)
class Options:
    xla: bool = False
    tpu: str | None = None
    steps: int | None = None
    timeout: float | None = None
    memory_gb: float | None = None

    def __post_init__(self) -> None:
        Limits(self.timeout, self.memory_gb)
        if self.steps is not None and not (isinstance(self.steps, int) and self.steps > 0):
            raise ClinicError(f"steps must be a whole number from 1, not {self.steps!r}")
        if self.tpu:
            require_compiler(self.tpu)

    @property
    def limits(self) -> Limits:
        return Limits(self.timeout, self.memory_gb)


@dataclass(frozen=True)
class Watched:
    """The parts that come from one line."""

    parts: list[Part]
    work: list[Work]
    outcomes: dict[str, str]
    tpu: dict[str, Any] | None


@dataclass(frozen=True)
class ProgramAnalysis(Analysis):
    watched: list[Watched] = field(default_factory=list)
    not_watched: list[Message] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    steps: int = 0


def analyze(
    recording: Recording,
    options: Options,
    files: Sequence[str],
    experiments: Experiments | None = None,
) -> ProgramAnalysis:
    """`files` hold the user's code. Pass `experiments` if some have begun, or are needed later."""
    return _Analyzer(recording, options, files, experiments or Experiments(options.limits)).run()


class _Analyzer:
    def __init__(
        self, recording: Recording, options: Options, files: Sequence[str], experiments: Experiments
    ) -> None:
        self._recording, self._experiments = recording, experiments
        self._xla, self._chip = options.xla or bool(options.tpu), options.tpu
        self._info = FunctionInfo(files=tuple(files), api_calls=tuple(recording.all(ApiCall)))
        self._parts = recording.parts()
        self._outcomes: dict[int, dict[str, str]] = {}
        self._found: list[Diagnostic] = []
        left_out = recording.all(CallbackLeftOut)
        self._notes = [Message("callback_left_out", name=each.name) for each in left_out]
        self._omissions = Omissions(recording)
        self._progress = Progress()
        self._named_a_nan = False
        self._may_experiment = True
        self._on_chip: dict[int, dict[str, Any]] = {}
        self._work = [work for work in recording.all(Work) if work.kind != "new value"]

    @property
    def _findings(self) -> list[Diagnostic]:
        return [each for each in self._found if not each.is_advice]

    def run(self) -> ProgramAnalysis:
        end, is_read = self._recording.end, False
        try:
            with self._progress:
                if end.how != "terminated":
                    self._examine_all(end)
                    self._read_events()
                    is_read = True
        except KeyboardInterrupt as interruption:
            self._may_experiment = False
            if end.how == "raised" and not self._findings:
                self._add_error(end)
            is_signal = isinstance(interruption, Terminated)
            end = End("terminated" if is_signal else "interrupted", end.moment)
        except ClinicError as failure:
            reason = Message("experiments_left_out", error=str(failure))
            self._omissions.gaps.append(gaps.own_failure(reason))
        if not is_read:  # What the recording shows by itself is still reported.
            self._may_experiment = False
            self._read_events()
        return self._result(end)

    def _read_events(self) -> None:
        for thread in self._recording.all(ThreadFailed):
            self._add_error(thread.end, Message("a_thread"))
        for event in self._recording.events:
            if type(event) in detectors():
                context = self._context(getattr(event, "key", None))
                self._add(detect(event, context))
        for watched in self._watched():
            self._add(repeats.in_program(watched.parts, watched.work))

    def _result(self, end: End) -> ProgramAnalysis:
        if end.how not in ("finished", "raised") and end.moment.step:
            self._notes.append(Message("stopped_after", steps=end.moment.step))
        distinct: dict[object, Diagnostic] = {}
        for each in sorted(self._found, key=lambda each: each.is_advice):
            distinct.setdefault(
                (each.fault, each.place and (each.place.file, each.place.line)), each
            )
        examined = [
            part
            for part in self._parts.values()
            if self._outcomes.get(part.key)
            or part.kind == "eager tape"
            or (part.kind == "pipeline" and part.unseen)  # Its tracing and its stages were.
        ]
        return ProgramAnalysis(
            diagnostics=list(distinct.values()),
            notes=self._notes,
            gaps=self._omissions.all_gaps(end, examined, self._xla, bool(self._findings)),
            interrupted=end.how in ("interrupted", "terminated"),
            watched=list(self._watched()),
            not_watched=self._omissions.not_watched,
            losses=self._recording.all(Loss),
            steps=end.moment.step,
        )

    def _watched(self) -> Iterator[Watched]:
        groups = defaultdict(list)
        for part in self._parts.values():
            groups[part.name, part.place, part.mode].append(part)
        for alike in groups.values():
            keys, first = {part.key for part in alike}, alike[0].key
            work = [each for each in self._work if each.key in keys]
            yield Watched(alike, work, self._outcomes.get(first, {}), self._on_chip.get(first))

    def _examine_all(self, end: End) -> None:
        """The error that ended the program comes first, and then the first NaN."""
        if end.how == "raised":
            self._explain_the_end(end)
        self._read_eager_steps(first=errors.is_about_a_missing_gradient(end.failure))
        bad_numbers = self._recording.all(FirstBadNumber)
        for seen in bad_numbers:
            if not self._named_a_nan:
                self._replay(seen)
        for part in self._parts.values():
            if part.key not in self._outcomes:
                self._examine(part)
            self._look_for_a_stale_trace(part)
        self._settle_new_values()
        if bad_numbers and not self._named_a_nan:
            part, moment = self._parts[bad_numbers[0].key], bad_numbers[0].moment
            self._add([Diagnostic.of(part.place, "nan_not_reproduced").during(part, moment)])

    def _add(self, found: Iterable[Diagnostic], first: bool = False) -> None:
        diagnostics, notes = finished(found, Context(self._info))
        at = 0 if first else len(self._found)
        self._found[at:at] = diagnostics
        self._notes += notes

    def _experiment(self, snapshot: Snapshot) -> Experiment:
        experiment = self._experiments.on(snapshot, self._recording)
        experiment.info = replace(
            snapshot.info, files=self._info.files, api_calls=self._info.api_calls
        )
        name = self._parts[snapshot.key].name
        experiment.on_wait = lambda doing: self._progress(f"{name}: {doing}")
        return experiment

    def _context(self, key: int | None, snapshot: Snapshot | None = None) -> Context:
        """With a copy of the part as it stood at its first call, unless another is given."""
        first = self._recording.snapshots(key, "first call") if key is not None else []

        def open_experiment() -> Experiment | None:
            with suppress(ClinicError):  # The part's own examination reports that.
                chosen = snapshot or next(iter(first), None)
                return self._experiment(chosen) if chosen and self._may_experiment else None
            return None

        entry = self._parts[key].place if key in self._parts else None
        return Context(replace(self._info, entry=entry), open_experiment)

    def _analyze_copy(
        self, snapshot: Snapshot, modes: Sequence[Mode], chip: str | None = None
    ) -> tuple[Analysis, Examination] | None:
        part = self._parts[snapshot.key]
        try:
            examination = Examination(self._experiment(snapshot), False, chip, modes)
            return examination.analysis(), examination
        except OwnFailure as failure:
            reason = Message(
                "in_part", where=part.name, text=Message("as_given", text=str(failure))
            )
            self._omissions.gaps.append(gaps.own_failure(reason))
        except ClinicError as refusal:
            self._omissions.skip(part, Message("copy_not_run", error=str(refusal)))
        return None

    def _examine(self, part: Part) -> None:
        self._outcomes[part.key] = {}
        asks_xla = self._xla and part.kind != "pipeline"
        if asks_xla and part.kind == "eager tape":
            self._omissions.skip(part, Message("eager_step"), Message("make_it_a_function"))
        modes = RUN_MODES if asks_xla else modes_up_to(part.mode)
        for snapshot in self._recording.snapshots(part.key, "first call"):
            if not (done := self._analyze_copy(snapshot, modes, self._chip if asks_xla else None)):
                return
            (analysis, examination), experiment = done, self._experiment(snapshot)
            if self._failed_alone(part, analysis.outcomes, experiment):
                return
            self._take(analysis, part, snapshot.moment)
            if verdict := examination.tpu_verdict:
                searches = part.trains or not any(each.trains for each in self._parts.values())
                self._on_chip[part.key] = tpu_memory.measure(experiment, verdict, searches)
            if any(map(is_users_root, experiment.run(RunConfig(part.mode)).ops)):
                self._look_at_the_last_call(part)

    def _take(self, analysis: Analysis, part: Part, moment: Moment) -> None:
        outcomes = self._outcomes[part.key] = analysis.outcomes
        self._named_a_nan |= "nonfinite" in outcomes.values() and bool(analysis.findings)
        for gap in analysis.gaps:
            reason = Message("in_part", where=part.name, text=gap.reason)
            self._omissions.gaps.append(replace(gap, reason=reason))
        if NO_VERDICT in outcomes.values():
            why = Message("some_runs_undecided")
            self._omissions.not_watched.append(Message("part_left_out", name=part.name, why=why))
        for each in analysis.diagnostics:
            is_moot = _is_moot(each, part) and "error" not in outcomes.values()
            self._found.append(each.during(part, moment).advice_if(each.is_advice or is_moot))
        for note in analysis.notes:
            if note.key == "compiled_for_tpu":
                self._notes.append(note)
            elif note.key != "works_only_as_a_graph":  # The program never runs it eagerly.
                self._notes.append(Message("in_part", where=part.name, text=note))

    def _failed_alone(self, part: Part, outcomes: dict[str, str], experiment: Experiment) -> bool:
        """The program has caught its own error, or the copy lacks something of the original."""
        raised = any(each.moment.call == 1 for each in self._recording.all(CallFailed, part.key))
        failed = "error" in (outcomes[part.mode], outcomes["eager"])
        is_dropped_check = outcomes["xla"] == "mismatch"
        if not failed or is_dropped_check or (raised and self._recording.end.key == part.key):
            return False
        if raised:
            self._omissions.skip(part, Message("error_was_caught"), Message("let_the_error_end_it"))
            return True
        failures = (experiment.run(RunConfig(mode)).failure for mode in (Mode.EAGER, part.mode))
        failure, device = next(filter(None, failures), None), experiment.env.accelerator
        self._omissions.skip(part, Message("only_copy_failed", failure=failure, accelerator=device))
        return True

    def _explain_the_end(self, end: End) -> None:
        """A copy that fails in the same way shows more than the error's message does."""
        if not (part := self._parts.get(end.key) if end.key is not None else None):
            self._add_error(end)
            return
        if part.calls <= 1:
            self._examine(part)
        has_python_error = any(gap.traceback for gap in self._omissions.gaps)
        copy_failed = "error" in self._outcomes.get(part.key, {}).values()
        is_explained = copy_failed and (self._findings or has_python_error)
        if not (is_explained or self._repeat_failed_call(part)):
            self._add_error(end)
        calls = self._recording.all(CallFailed, part.key)
        first = next(iter(self._findings), None)
        if calls and first and first.error and _is_vague(first):
            sizes, alone = calls[-1].batch_sizes, calls[-1].lacks_targets
            on_batch = FailedOnBatch(first.error.brief, sizes, alone, first)
            self._found[self._found.index(first)] = first_cause(on_batch, self._context(part.key))

    def _repeat_failed_call(self, part: Part) -> bool:
        for snapshot in self._recording.snapshots(part.key, "failed call"):
            done = self._analyze_copy(snapshot, modes_up_to(part.mode))
            fails_too = done and done[0].outcomes[part.mode] == "error" and done[0].findings
            if done and fails_too and snapshot.moment.call == part.calls:
                self._found.append(done[0].findings[0].during(part, snapshot.moment))
                return True
        return False

    def _add_error(self, end: End, subject: Message = _THE_PROGRAM) -> None:
        if not (failure := end.failure):
            return
        if failure.refusal:
            opening = Message("was_stopped", subject=subject)
            self._omissions.gaps.append(gaps.refused(opening, failure.refusal))
            return
        found = self._fault_behind(failure, end, subject)
        if failure.traceback and (found.fault == UNKNOWN or not end.used_tensorflow):
            self._omissions.gaps.append(gaps.python_error(subject, failure))
        else:
            self._add([found], first=True)

    def _fault_behind(self, failure: Failure, end: End, subject: Message) -> Diagnostic:
        part = self._parts.get(end.key) if end.key is not None else None
        mode = Mode.GRAPH if _IN_GRAPH.search(failure.text) else Mode.EAGER
        seen = Message("ended", subject=subject, moment=end.moment, error=failure.brief)
        if part:
            mode, seen = part.mode, Message("as_given", text=failure.brief)
        context, in_graph = self._context(end.key), mode is not Mode.EAGER
        found = errors.explain_failure(failure, RunConfig(mode), in_graph, [], context, seen)
        if found.fault == UNKNOWN and failure.from_kernel:  # An op's check fails alike in a graph.
            found = errors.explain_failure(failure, RunConfig(Mode.EAGER), False, [], context, seen)
        if part:
            found = found.during(part, end.moment)
            if part.kind == "pipeline":
                found = first_cause(FailedInPipeline(failure, found), context)
        for leak in self._recording.all(TensorLeaked):
            after_leak = FailedAfterLeak(failure, leak.path, found)
            if explained := next(detect(after_leak, self._context(leak.key)), None):
                return explained
        return found

    def _look_at_the_last_call(self, part: Part) -> None:
        for snapshot in self._recording.snapshots(part.key, "last call"):
            context = self._context(part.key, snapshot)
            if trace := context.first_trace:
                found = detect(StepAfterTraining(trace), context)
                step = snapshot.moment.step
                self._add(replace(each, function=part.name, step=step) for each in found)

    def _read_eager_steps(self, first: bool) -> None:
        previous: dict[int, Trace] = {}
        for step in self._recording.all(EagerStep):
            part, scales = self._parts[step.key], self._recording.all(LossScale, step.key)
            events = [
                Event("loss scale", None, (s.scale,)) for s in scales if s.step == step.moment.step
            ]
            trace = replace(step.trace, events=step.trace.events + events)
            found, has_nan = eager_calls.read_tape(
                TrainingStep(trace, previous.get(step.key)), self._context(step.key)
            )
            previous[step.key] = trace
            self._named_a_nan |= has_nan and bool(found)
            self._add((each.during(part, step.moment) for each in found), first)

    def _replay(self, seen: FirstBadNumber) -> None:
        part = self._parts[seen.key]
        for snapshot in self._recording.snapshots(part.key, "before NaN"):
            done = self._analyze_copy(snapshot, [Mode.EAGER])
            if done and done[0].outcomes["eager"] == "ok" and part.mode is Mode.XLA:
                done = self._analyze_copy(snapshot, RUN_MODES)
            if done and "nonfinite" in done[0].outcomes.values():
                self._named_a_nan = True
                for each in done[0].findings:
                    moment = _moment_of(each, snapshot, seen.moment, part.trains)
                    replayed = replace(each, call=0, on_repeat=False, replayed=True)
                    self._found.append(replayed.during(part, moment))

    def _look_for_a_stale_trace(self, part: Part) -> None:
        baselines = self._recording.snapshots(part.key, "as traced")
        for now in self._recording.snapshots(part.key, "changed"):
            traced = [each for each in baselines if each.moment.seconds <= now.moment.seconds]
            if not traced:
                continue
            task = "graphclinic.analyze.staleness:drift"
            try:
                drift = self._experiment(now).ask(task, "tracing it again", traced[-1].packed)
            except ClinicError as refusal:
                drift = Failure("ours", str(refusal))
            if isinstance(drift, Failure) and "Unknown variable" in drift.text:
                drift = None, False  # It would train weights that it does not train now.
            if isinstance(drift, Failure):
                why = Message("not_traced_again", path=now.changed[0], error=drift.brief)
                self._omissions.skip(part, why)
                return
            if drift:
                place, other_variables = drift
                seen = Diagnostic.of(place or part.place, "stale_trace", paths=now.changed[:2])
                stale = StaleTrace(now.changed, other_variables, seen.during(part, now.moment))
                # This explains why the copy differed as a graph, if nothing else did.
                self._found = [each for each in self._found if not _differs_unexplained(each, part)]
                self._add([first_cause(stale, self._context(part.key, now))])
                return

    def _settle_new_values(self) -> None:
        """A call with a new value has compiled if a copy does, when it is given two of them."""
        blamed: dict[int, Repeat] = {}
        for snapshot in self._recording.snapshots(None, "new value"):
            if self._outcomes.get(snapshot.key):
                again = self._experiment(snapshot).repeats(compiles=True)
                if values := [each for each in again if each.change == "value"]:
                    blamed[snapshot.key] = values[0]
        for work in self._recording.all(Work):
            if work.kind == "new value" and work.key in blamed:
                repeat = replace(blamed[work.key], call=work.moment.call - 1)
                self._work.append(replace(work, kind="compilation", repeats=(repeat,)))
        self._work.sort(key=lambda work: work.moment.seconds)


def _is_vague(found: Diagnostic) -> bool:
    return found.fault == UNKNOWN or faults()[found.fault].fallback


def _differs_unexplained(found: Diagnostic, part: Part) -> bool:
    is_unknown = found.fault == UNKNOWN and not found.error
    return is_unknown and found.function == part.name and found.mode is Mode.GRAPH


def _is_moot(found: Diagnostic, part: Part) -> bool:
    """What needs a call that the program never makes is only advice."""
    if part.kind == "pipeline":  # A NaN in raw data may stand for a missing value.
        return found.fault == UNKNOWN
    needs_second_call = found.fault != UNKNOWN and faults()[found.fault].needs_second_call
    return part.calls == 1 and (needs_second_call or found.on_repeat)


def _moment_of(replayed: Diagnostic, snapshot: Snapshot, seen: Moment, trains: bool) -> Moment:
    """A replay counts its calls from its own start, and ends with the one that was seen."""
    earlier = snapshot.info.calls - (2 if replayed.on_repeat else replayed.call or 1)
    if earlier < 0:
        return seen
    step = snapshot.moment.step - (earlier if trains else 0)
    return replace(seen, step=step, call=seen.call - earlier)
