"""Trying rewrites, finding by finding, until the report is clean or none is left."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

from graphclinic.diagnosis import gaps
from graphclinic.diagnosis.api import report_after
from graphclinic.diagnosis.report import Finding, Report
from graphclinic.errors import ClinicError, OwnFailure
from graphclinic.guard import Refused
from graphclinic.repair import vetting
from graphclinic.repair.draft import Draft
from graphclinic.repair.result import Remaining, Repair, Repaired
from graphclinic.repair.rewrites.editing import applied
from graphclinic.repair.rewrites.site import Site
from graphclinic.repair.rewrites.table import Choice, Edit, proposals
from graphclinic.repair.sources import CannotEdit
from graphclinic.repair.targets.base import NotShown, State, Target

_LONGEST_CHAIN = 4


@dataclass(frozen=True)
class _Chain:
    """One fault may hide the next, so that only several edits together can be shown right."""

    state: State
    edits: tuple[Edit, ...] = ()
    changes: tuple[tuple[Finding, str], ...] = ()  # what was done about each of the user's faults

    def extended(self, start: State, finding: Finding, edit: Edit, state: State) -> "_Chain":
        changes = (*self.changes, (finding, edit.summary))
        is_new = finding in vetting.new_findings(start, self.state)
        if is_new and vetting.is_on_a_changed_line(finding, start, self.state):  # so it is ours
            cause, summary = self.changes[-1]
            changes = (*self.changes[:-1], (cause, f"{summary} {edit.summary}"))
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
        self._why_not: dict[tuple[str, str], str] = {}  # by fault and source, since lines move

    def run(self) -> Repair:
        """After Ctrl-C, the answer holds the repairs that had been checked until then."""
        state, interrupted = State(Draft(), Report({}, [])), False
        repaired: list[Repaired] = []
        try:
            state = self._first_state()
            while finding := next((f for f in state.report.findings if self._is_open(f)), None):
                try:
                    state, done = self._repair(state, finding)
                    repaired += done
                except (NotShown, CannotEdit) as why:
                    self._why_not[finding.id, finding._source] = f"No patch: {why}."
                except OwnFailure as failure:  # the other findings may still be repaired
                    self._why_not[finding.id, finding._source] = f"No patch. {failure}"
        except KeyboardInterrupt:
            interrupted = True
        report, sources = state.report, self._target.sources
        if interrupted:
            report = replace(report, incomplete=(gaps.INTERRUPTED, *report.incomplete))
        return Repair(
            sources.patch(state.draft),
            repaired,
            [self._remaining(state, each) for each in report.findings],
            (*report.notes, *self._target.notes()),
            report,
            interrupted,
            sources.contents(state.draft),
            sources.as_read,
        )

    def _first_state(self) -> State:
        try:
            return self._target.diagnose(Draft())
        except (Refused, OwnFailure) as error:
            return State(Draft(), report_after(error))

    def _is_open(self, finding: Finding) -> bool:
        return (finding.id, finding._source) not in self._why_not

    def _site(self, state: State, finding: Finding) -> Site:
        if not (finding.file and finding.line):
            raise CannotEdit("it has no line in your code")
        sources = self._target.sources
        module = sources.module(finding.file, state.draft)
        return Site(module, finding.id, finding.line, finding.observed, sources.imported)

    def _remaining(self, state: State, finding: Finding) -> Remaining:
        with suppress(CannotEdit, OwnFailure), _our_own_code():
            found = proposals(self._site(state, finding))
            if choice := next((each for each in found if isinstance(each, Choice)), None):
                return Remaining(finding, f"Your choice: {choice.question}", choice.options)
        interrupted = "No patch: the run was interrupted."
        return Remaining(finding, self._why_not.get((finding.id, finding._source), interrupted))

    def _drafts(self, state: State, finding: Finding) -> list[tuple[Edit, Draft]]:
        with _our_own_code():
            site = self._site(state, finding)
            made = [(e, applied(site, e)) for e in proposals(site) if isinstance(e, Edit)]
        name = str(finding.file)
        return [(edit, state.draft.with_edit(name, site.module, new)) for edit, new in made if new]

    def _longer(self, start: State, chain: _Chain) -> Iterator[tuple[Finding, Edit, Draft]]:
        findings = [*vetting.new_findings(start, chain.state), *chain.state.report.findings]
        for finding in list(dict.fromkeys(findings))[:2]:
            try:
                yield from ((finding, *each) for each in self._drafts(chain.state, finding))
            except CannotEdit:
                continue

    def _repair(self, start: State, wanted: Finding) -> tuple[State, list[Repaired]]:
        """Shorter chains are tried first, so that no needless edit gets in."""
        waiting = deque((_Chain(start), wanted, *each) for each in self._drafts(start, wanted))
        why_not, seen = "", set[tuple[str, ...]]()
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
                why_not, is_weighty = why_not if is_weighty else str(why), True
                continue
            except ClinicError as error:
                why_not = why_not or str(error).rstrip(".")
                continue
            why_not = why_not or objection
            same = vetting.successor(finding, earlier.state, chain.state)
            if (
                not (same and same.observed == finding.observed)
                and len(chain.edits) < _LONGEST_CHAIN
            ):
                waiting.extend((chain, *each) for each in self._longer(start, chain))
        if not seen:
            raise NotShown("there is no rewrite for this code")
        raise NotShown(f"a rewrite was tried and dropped, since {why_not}")

    def _proved(self, start: State, chain: _Chain) -> list[Repaired]:
        leeway = reduce(or_, (edit.leeway for edit in chain.edits))
        answers = vetting.Proof(self._target, start, chain.state, leeway).comparisons()
        return [Repaired(finding, change, tuple(answers)) for finding, change in chain.changes]
