"""Trying rewrites, finding by finding, until the report is clean or none is left."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from pathlib import Path

from graphclinic.analyze import gaps
from graphclinic.analyze.results import Analysis, ended_by
from graphclinic.errors import ClinicError, OwnFailure
from graphclinic.faults.diagnostics import Diagnostic
from graphclinic.faults.editing.edits import Choice, Edit, proposals
from graphclinic.faults.editing.site import Site
from graphclinic.guard import Refused
from graphclinic.messages import Message
from graphclinic.repair import vetting
from graphclinic.repair.draft import Draft
from graphclinic.repair.editing import applied
from graphclinic.repair.proof.trial import TrialResult
from graphclinic.repair.sources import CannotEdit
from graphclinic.repair.targets.base import NotShown, State, Target

_LONGEST_CHAIN = 4


@dataclass(frozen=True)
class Repaired:
    finding: Diagnostic
    summaries: tuple[str, ...]  # of the edits
    trials: list[TrialResult]


@dataclass(frozen=True)
class Remaining:
    finding: Diagnostic
    why: Message
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    patch: str
    repaired: list[Repaired]
    remaining: list[Remaining]
    analysis: Analysis  # of the patched code
    contents: dict[Path, bytes]  # of the patched files
    as_read: dict[Path, bytes]


@dataclass(frozen=True)
class _Chain:
    """One fault may hide the next, so that only several edits together can be shown right."""

    state: State
    edits: tuple[Edit, ...] = ()
    changes: tuple[tuple[Diagnostic, tuple[str, ...]], ...] = ()  # the edits' summaries, by finding

    def extended(self, start: State, finding: Diagnostic, edit: Edit, state: State) -> "_Chain":
        changes = (*self.changes, (finding, (edit.summary,)))
        is_new = finding in vetting.new_findings(start, self.state)
        if is_new and vetting.is_on_a_changed_line(finding, start, self.state):  # so it is ours
            cause, summaries = self.changes[-1]
            changes = (*self.changes[:-1], (cause, (*summaries, edit.summary)))
        return _Chain(state, (*self.edits, edit), changes)


@contextmanager
def _our_own_code() -> Iterator[None]:
    try:
        yield
    except CannotEdit:
        raise
    except Exception as error:
        raise OwnFailure.of(repr(error)) from error


class Search:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._why_not: dict[tuple[str, str], Message] = {}  # by fault and source, since lines move

    def run(self) -> Outcome:
        """After Ctrl-C, the answer holds the repairs that had been checked until then."""
        state, interrupted = State(Draft(), Analysis()), False
        repaired: list[Repaired] = []
        try:
            state = self._first_state()
            while finding := next((f for f in state.analysis.findings if self._is_open(f)), None):
                try:
                    state, done = self._repair(state, finding)
                    repaired += done
                except (NotShown, CannotEdit) as why:
                    self._why_not[finding.fault, finding.source] = Message(
                        "no_patch", why=why.reason
                    )
                except OwnFailure as failure:  # the other findings may still be repaired
                    failed = Message("fix_failed", error=str(failure))
                    self._why_not[finding.fault, finding.source] = failed
        except KeyboardInterrupt:
            interrupted = True
        analysis, sources = state.analysis, self._target.sources
        analysis = replace(analysis, notes=analysis.notes + self._target.notes())
        if interrupted:
            analysis = replace(analysis, gaps=[gaps.INTERRUPTED, *analysis.gaps], interrupted=True)
        remaining = [self._remaining(state, each) for each in analysis.findings]
        patch, contents = sources.patch(state.draft), sources.contents(state.draft)
        return Outcome(patch, repaired, remaining, analysis, contents, sources.as_read)

    def _first_state(self) -> State:
        try:
            return self._target.diagnose(Draft())
        except (Refused, OwnFailure) as error:
            return State(Draft(), ended_by(error))

    def _is_open(self, finding: Diagnostic) -> bool:
        return (finding.fault, finding.source) not in self._why_not

    def _site(self, state: State, finding: Diagnostic) -> Site:
        if not finding.place:
            raise CannotEdit("no_line")
        sources = self._target.sources
        module = sources.module(finding.place.file, state.draft)
        error = finding.error.brief if finding.error else ""
        return Site(module, finding.fault, finding.place.line, error, sources.imported)

    def _remaining(self, state: State, finding: Diagnostic) -> Remaining:
        with suppress(CannotEdit, OwnFailure), _our_own_code():
            found = proposals(self._site(state, finding))
            if choice := next((each for each in found if isinstance(each, Choice)), None):
                question = Message("your_choice", question=choice.question)
                return Remaining(finding, question, choice.options)
        interrupted = Message("no_patch", why=Message("fix_interrupted"))
        return Remaining(finding, self._why_not.get((finding.fault, finding.source), interrupted))

    def _drafts(self, state: State, finding: Diagnostic) -> list[tuple[Edit, Draft]]:
        with _our_own_code():
            site = self._site(state, finding)
            made = [(e, applied(site, e)) for e in proposals(site) if isinstance(e, Edit)]
        name = finding.place.file if finding.place else ""
        return [(edit, state.draft.with_edit(name, site.module, new)) for edit, new in made if new]

    def _longer(self, start: State, chain: _Chain) -> Iterator[tuple[Diagnostic, Edit, Draft]]:
        findings = [*vetting.new_findings(start, chain.state), *chain.state.analysis.findings]
        for finding in list(dict.fromkeys(findings))[:2]:
            try:
                yield from ((finding, *each) for each in self._drafts(chain.state, finding))
            except CannotEdit:
                continue

    def _repair(self, start: State, wanted: Diagnostic) -> tuple[State, list[Repaired]]:
        """Shorter chains are tried first, so that no needless edit gets in."""
        waiting = deque((_Chain(start), wanted, *each) for each in self._drafts(start, wanted))
        why_not: Message | None = None
        seen: set[tuple[str, ...]] = set()
        is_weighty = False  # the reason comes of a comparison, and not only of a diagnosis
        while waiting and len(seen) < self._target.most_drafts:
            earlier, finding, edit, draft = waiting.popleft()
            if (text := tuple(each.code for each in draft.edited.values())) in seen:
                continue
            seen.add(text)
            try:
                chain = earlier.extended(start, finding, edit, self._target.diagnose(draft))
                if not (objection := vetting.objection(wanted, start, chain.state)):
                    return chain.state, self._proved(start, chain)
            except OwnFailure:
                raise
            except NotShown as why:
                why_not, is_weighty = why_not if is_weighty else why.reason, True
                continue
            except ClinicError as error:
                why_not = why_not or Message("as_given", text=str(error).rstrip("."))
                continue
            why_not = why_not or objection
            same = vetting.successor(finding, earlier.state, chain.state)
            if (
                not (same and same.observations == finding.observations)
                and len(chain.edits) < _LONGEST_CHAIN
            ):
                waiting.extend((chain, *each) for each in self._longer(start, chain))
        if not seen:
            raise NotShown("no_rewrite")
        raise NotShown("rewrite_dropped", why=why_not)

    def _proved(self, start: State, chain: _Chain) -> list[Repaired]:
        tolerance = reduce(or_, (edit.tolerance for edit in chain.edits))
        answers = vetting.Proof(self._target, start, chain.state, tolerance).comparisons()
        return [Repaired(finding, change, answers) for finding, change in chain.changes]
