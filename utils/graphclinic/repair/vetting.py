"""Whether a draft may be offered: the finding is gone, no new one came, and the numbers stay."""

import inspect
from collections.abc import Iterator
from dataclasses import replace

import libcst as cst

from graphclinic.diagnosis.report import NO_VERDICT, SOUND, Finding
from graphclinic.engine.experiment import Experiment
from graphclinic.engine.modes import Mode, Way
from graphclinic.engine.observations import Failure
from graphclinic.repair.draft import Draft, changed_lines, touched_lines
from graphclinic.repair.proof import callers
from graphclinic.repair.proof.callers import CopiedCall
from graphclinic.repair.proof.comparison import Comparison
from graphclinic.repair.proof.coverage import Line, codes_in, line_in
from graphclinic.repair.proof.leeway import Leeway
from graphclinic.repair.proof.lenient_source import lenient
from graphclinic.repair.proof.trial import Trial
from graphclinic.repair.targets.base import NotShown, Part, State, Target

_BROKEN = ("error", "mismatch", NO_VERDICT)
_NOT_REACHED = "none of the inputs tried reaches all of the changed lines"
_LENIENT = (
    "The old code raises eagerly, so the reference is its own lines, read as NumPy would read "
    "them, with operands of different dtypes converted to a type that holds both."
)


def successor(finding: Finding, before: State, after: State) -> Finding | None:
    """The same finding, if the later draft still has it."""
    lines = after.draft.line_of(finding.file, finding.line, before.draft)
    alike = (f for f in after.report.findings if (f.id, f.file) == (finding.id, finding.file))
    return next((each for each in alike if each.line in lines), None)


def new_findings(before: State, after: State) -> list[Finding]:
    known = [successor(each, before, after) for each in before.report.findings]
    return [each for each in after.report.findings if each not in known]


def _works(outcomes: dict[str, str], mode: Mode) -> bool:
    keys = (Way(mode, gradient).key for gradient in (False, True))
    return all(outcomes.get(key) not in _BROKEN for key in keys)


def is_on_a_changed_line(finding: Finding, before: State, after: State) -> bool:
    return any(
        name == finding.file and finding.line in changed_lines(old, new)
        for name, old, new in after.draft.changes_since(before.draft)
    )


def _is_uncovered(finding: Finding, before: State, after: State) -> bool:
    """An obstacle for XLA on an untouched line, which a fault in the graph had hidden."""
    if (
        finding.line is None
        or is_on_a_changed_line(finding, before, after)
        or len(after.parts) != 1
    ):
        return False
    was, now = (state.parts[0].outcomes if state.parts else {} for state in (before, after))
    failing = {key: outcome for key, outcome in now.items() if outcome not in SOUND}
    only_xla = set(failing) <= {"xla", "xla_grad"} and set(failing.values()) == {"error"}
    says_so = "under XLA" in finding.observed
    return only_xla and says_so and was.get("graph") == "error"


def objection(finding: Finding, before: State, after: State) -> str:
    """What the two diagnoses alone have against the draft."""
    if successor(finding, before, after):
        return "the finding stays"
    for each in new_findings(before, after):
        if not _is_uncovered(each, before, after):
            return f"another finding then shows ({each.id}, at `{each._source}`)"
    errors = [
        {gap.traceback.splitlines()[-1] for gap in state.report.incomplete if gap.traceback}
        for state in (before, after)
    ]
    if new_errors := errors[1] - errors[0]:
        return f"the code then fails with {min(new_errors)}"
    if after.ending != "finished" and (before.ending == "finished" or after.steps < before.steps):
        return "the program then does not get as far"
    earlier = {part.name: part.outcomes for part in before.parts}
    for part in after.parts:
        for key, outcome in part.outcomes.items():
            was = earlier.get(part.name, {}).get(key, outcome)
            if outcome != was and (
                outcome in _BROKEN[1:] or (was == "ok" and outcome not in SOUND)
            ):
                return f"the outcome of the {key} run is then '{outcome}'"
        if len(after.parts) == 1 and not _works(part.outcomes, Mode.GRAPH):
            return "another fault still keeps it from running as a graph"
    return ""


def _lines_to_run(before: Draft, after: Draft, is_loaded: bool) -> set[Line]:
    """The changed lines, without those that loading the file has run."""
    found = set()
    for name, old, new in after.changes_since(before):
        codes = codes_in(compile(new.code, name, "exec", dont_inherit=True))
        functions = (each for each in codes if each.co_flags & inspect.CO_NEWLOCALS)
        called = (each for each in functions if not (is_loaded and each.co_name == "__init__"))
        changed = changed_lines(old, new)
        found |= {line_in(c, line) for c in called for *_, line in c.co_lines() if line in changed}
    return found


def _lenient_draft(before: Draft, after: Draft) -> Draft:
    draft = before
    for name, old, new in after.changes_since(before):
        source = lenient(old.code, touched_lines(old, new))
        draft = draft.with_edit(name, old, cst.parse_module(source))
    return draft


def _raises_eagerly(experiment: Experiment, gradients: bool) -> bool:
    ways = [Way(Mode.EAGER), Way(Mode.EAGER, True)] if gradients else [Way(Mode.EAGER)]
    return any(experiment.run(way).failure for way in ways)


def _leaves_numbers(experiment: Experiment) -> bool:
    """Whether a call returns a value or can change a variable."""
    calls = experiment.run(Way(Mode.EAGER)).calls
    return any(value for call in calls for value in call.values.values())


def _effects(experiment: Experiment) -> callers.Effects | None:
    answer = experiment.ask(f"{callers.__name__}:effects", "comparing")
    if isinstance(answer, Failure):
        raise NotShown(f"the call could not be made again ({answer.brief})")
    return answer


class Proof:
    """The comparisons of one draft with an earlier one, on each call that runs the change."""

    def __init__(self, target: Target, before: State, after: State, leeway: Leeway) -> None:
        self._target, self._before, self._after, self._leeway = target, before, after, leeway
        self._is_loaded = False

    def _parts(self) -> Iterator[tuple[Part, Draft]]:
        """A program that ended early lacks some parts. The later run's copies stand in."""
        yield from ((part, self._before.draft) for part in self._before.parts)
        known = {part.name for part in self._before.parts}
        yield from ((p, self._after.draft) for p in self._after.parts if p.name not in known)

    def _versions(self, part: Part, source: Draft, old: Draft) -> list[Experiment | None]:
        drafts = old, self._after.draft
        # Two loadings may draw other weights and arguments, so they are the second choice.
        if Leeway.NEW_STATE not in self._leeway:
            try:
                found = [self._target.swapped(part.experiment, source, each) for each in drafts]
                if all(found) or part.name:
                    return found
            except NotShown:
                if part.name:
                    raise
        self._is_loaded = True
        if not part.name:
            return [self._target.loaded(each) for each in drafts]
        # Each run of the program has made its own copy. The trial checks that they start alike.
        was, now = (
            next((each.experiment for each in state.parts if each.name == part.name), None)
            for state in (self._before, self._after)
        )
        if part.experiment is not was:
            return [None, None]
        return [self._target.swapped(part.experiment, source, old), now]

    def _compared(
        self, trial: Trial, name: str, is_lenient: bool, not_run: set[Line]
    ) -> tuple[Comparison, set[Line]]:
        """The comparison, and which of the lines in `not_run` it has still not reached."""
        if not (answer := trial.result()):
            raise NotShown(answer.reason[0].lower() + answer.reason[1:].rstrip("."))
        # Only real eager results can show that the old code narrowed the value too.
        may_narrow = Leeway.NARROWER_TYPE in self._leeway and not is_lenient
        for each in trial.added_narrowing():
            if not (may_narrow and each.is_cast):
                raise NotShown(f"the new code {each}, which can change the result")
        reason = f"In {name}: {answer.reason}" if name else answer.reason
        notes = (_LENIENT, *answer.notes) if is_lenient else answer.notes
        return replace(answer, reason=reason, notes=notes), trial.lines_not_run(not_run)

    def _other_calls(self) -> Iterator[tuple[CopiedCall, Experiment, Draft]]:
        """Each call in the patched program, with a copy to take the old code from, and its draft.

        The patched program is the one that is run, because the fault may stop the old one early.
        """
        before, after = self._before.draft, self._after.draft
        has_new_state = Leeway.NEW_STATE in self._leeway
        lines = sorted({line[:2] for line in _lines_to_run(before, after, has_new_state)})
        calls = self._target.helpers(self._after, lines) if lines else []
        if not has_new_state:
            yield from ((call, call.experiment, after) for call in calls)
            return
        # The old code cannot run on the new state, so it needs copies from its own run.
        changes = after.changes_since(before)
        lines = [(name, line) for name, old, new in changes for line in touched_lines(old, new)]
        earlier = self._target.helpers(self._before, lines) if calls else []
        for name in dict.fromkeys(call.name for call in calls):
            new, old = ([call for call in run if call.name == name] for run in (calls, earlier))
            most = 1 if Leeway.FIRST_CALL in self._leeway else None
            for call, twin in zip(new[:most], old, strict=False):
                yield call, twin.experiment, before

    def _of_call(
        self, call: CopiedCall, copy: Experiment, source: Draft, not_run: set[Line]
    ) -> tuple[Comparison, set[Line]]:
        before, after, new = self._before.draft, self._after.draft, call.experiment
        if not (old := self._target.swapped(copy, source, before)):
            raise NotShown("the old code could not be put into a copy of the call")
        if raises := _raises_eagerly(old, gradients=True):
            old = self._target.swapped(copy, source, _lenient_draft(before, after)) or old
        if not (_leaves_numbers(old) or _raises_eagerly(old, gradients=False)):
            raise NotShown(f"{call.name} gives no result that could be compared")
        mode = Mode.GRAPH if call.is_graph else Mode.EAGER
        trial = Trial(old, new, self._target.folder, [mode], True, self._leeway)
        found = self._compared(trial, call.name, raises, not_run)
        was, now = (None, None) if call.is_graph or raises else (_effects(old), _effects(new))
        restores_gradient = Leeway.LOST_GRADIENTS in self._leeway
        if was and now and (why := callers.difference(was, now, restores_gradient)):
            raise NotShown(why)
        return found

    def comparisons(self) -> list[Comparison]:
        """Raises NotShown unless all are equal."""
        before, after = self._before.draft, self._after.draft
        outcomes = {part.name: part.outcomes for part in self._after.parts}
        found, not_run = [], _lines_to_run(before, after, False)
        for part, source in self._parts():
            old, new = self._versions(part, source, before)
            if not (old and new):
                continue
            wanted = _lines_to_run(before, after, self._is_loaded)
            only_sets_up = self._is_loaded and not wanted
            if part.name and not (only_sets_up or Trial.reaches(new, wanted)):
                continue
            if part.name not in outcomes:
                raise NotShown(f"the program then does not run {part.name}")
            if raises := _raises_eagerly(old, part.gradients):
                old = self._versions(part, source, _lenient_draft(before, after))[0] or old
            now = outcomes[part.name]
            has_xla = now.get("xla", "n/a") != "n/a" and _works(now, Mode.XLA)
            modes = [Mode.GRAPH, Mode.XLA][: 1 + has_xla]
            trial = Trial(old, new, self._target.folder, modes, part.gradients, self._leeway)
            answer, not_run = self._compared(trial, part.name, raises, not_run & wanted)
            found.append(answer)
        wanted = _lines_to_run(before, after, Leeway.NEW_STATE in self._leeway)
        for call, copy, source in self._other_calls():
            if call.is_graph and not Trial.reaches(call.experiment, wanted):
                continue
            try:
                answer, not_run = self._of_call(call, copy, source, not_run & wanted)
            except NotShown as why:
                raise NotShown(f"it fails for the call at {call.caller}: {why}") from None
            found.append(answer)
        if not found:
            raise NotShown("no step that can be copied runs that line, so it cannot be compared")
        if not_run:
            raise NotShown(_NOT_REACHED)
        return found
