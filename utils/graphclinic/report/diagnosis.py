"""The result of a diagnosis, for programs, terminals and notebooks."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from graphclinic.analyze.results import NOT_COMPARED, Analysis
from graphclinic.faults.diagnostics import Diagnostic
from graphclinic.report.blocks import Block, Shown, Table, Unwrapped, Verbatim
from graphclinic.report.findings import Finding, as_dict, card_of, finding_of
from graphclinic.report.sentences import observed, sentence, words

Verdict = Literal["clean", "findings", "incomplete"]
EXIT_STATUS: dict[Verdict, int] = {"clean": 0, "findings": 1, "incomplete": 2}
_HEADINGS = {"eager": "eager", "graph": "graph", "xla": "XLA", "tpu": "TPU compiler"}
_ABILITIES = {"eager": "runs eagerly", "graph": "runs as a graph", "xla": "compiles under XLA"}
_ROWS = {"value": "", "gradient": "_grad"}


@dataclass(frozen=True)
class OpenQuestion:
    """Why a report is incomplete. `traceback` is set if an ordinary Python error was the reason."""

    reason: str
    next_step: str
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.reason} {self.next_step}"


def in_words(found: Diagnostic) -> Finding:
    place, more = found.place, {"observed": observed(found), "measured": found.measured}
    if place is None:
        return finding_of(found.fault, None, None, **more)
    where = {"_where": str(place), "_source": found.source}
    return finding_of(found.fault, place.file, place.line, **more, **where)


def what_was_shown(name: str, outcomes: dict[str, str]) -> str:
    """A sentence on the runs of one function, none of which showed a fault."""
    ran = [mode for mode in _ABILITIES if outcomes.get(mode) in ("ok", NOT_COMPARED)]
    if len(ran) < 2:
        return f"{name} {_ABILITIES[ran[0]]} without a fault." if ran else ""
    able = f"{name} {_ABILITIES[ran[-1]]}"
    if NOT_COMPARED in outcomes.values():
        return f"{able}, but not all of its numbers could be compared."
    gradients = ", gradients included" if outcomes.get(f"{ran[-1]}_grad") == "ok" else ""
    reference = "eagerly" if ran[0] == "eager" else "as a graph"
    return f"{able} and gives the same numbers as it does {reference}{gradients}."


class Report(Shown):
    """What `diagnose` returns: a `verdict`, the `outcomes` of its runs, and a list of `findings`.

    `advice` has the shape of a finding, and holds what is true but does no harm. `incomplete` lists
    the questions that went unanswered. `notes` say all that was not judged, and why.
    """

    outcomes: dict[str, str]
    findings: list[Finding]
    advice: list[Finding]
    incomplete: tuple[OpenQuestion, ...]
    notes: tuple[str, ...]

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self.outcomes = dict(analysis.outcomes)
        self.findings = list(map(in_words, analysis.findings))
        self.advice = [in_words(each) for each in analysis.diagnostics if each.is_advice]
        gaps = ((sentence(g.reason), words(g.next_step), g.traceback) for g in analysis.gaps)
        self.incomplete = tuple(OpenQuestion(*each) for each in dict.fromkeys(gaps))
        self._own_notes = list(dict.fromkeys(map(words, analysis.notes)))
        self.notes = (*dict.fromkeys(gap.reason for gap in self.incomplete), *self._own_notes)

    @property
    def verdict(self) -> Verdict:
        """One of "clean", "findings" and "incomplete"."""
        return "findings" if self.findings else "incomplete" if self.incomplete else "clean"

    @property
    def ok(self) -> bool:
        """Whether the report is clean: everything was examined, and nothing was found."""
        return self.verdict == "clean"

    @property
    def summary(self) -> str:
        """The verdict in words. A report with findings needs one only if it is also incomplete."""
        if self.ok:
            return f"Clean: {self._what_was_shown()}"
        if self.incomplete and self.findings:
            return f"Findings, and there may be more. {self.incomplete[0]}"
        return f"Incomplete: {self.incomplete[0]}" if self.incomplete else ""

    def _what_was_shown(self) -> str:
        function = self._analysis.function
        name = f"`{function}`" if function.isidentifier() else "The function"
        return f"{what_was_shown(name, self.outcomes)} This holds for the given arguments."

    def to_dict(self) -> dict[str, Any]:
        """What `graphclinic diagnose --json` prints."""
        return {
            "verdict": self.verdict,
            "ok": self.ok,
            "summary": self.summary,
            "incomplete": list(map(asdict, self.incomplete)),
            "outcomes": dict(self.outcomes),
            "findings": list(map(as_dict, self.findings)),
            "advice": list(map(as_dict, self.advice)),
            "notes": list(self.notes),
        }

    def _table(self) -> Table | None:
        if not (columns := [mode for mode in _HEADINGS if mode in self.outcomes]):
            return None
        rows = [
            [name, *(self.outcomes.get(mode + suffix, "n/a") for mode in columns)]
            for name, suffix in _ROWS.items()
        ]
        return Table([["", *(_HEADINGS[mode] for mode in columns)], *rows], of_outcomes=True)

    def _further_questions(self) -> list[Block]:
        """The summary has the words of the first, but not its traceback."""
        shown = (gap for gap in self.incomplete if gap is not self.incomplete[0] or gap.traceback)
        return [Verbatim(g.traceback) if g.traceback else f"Also incomplete: {g}" for g in shown]

    def _closing(self) -> list[Block]:
        return [*self._own_notes]

    def _blocks(self) -> list[Block]:
        return [
            self.summary if self.ok else Unwrapped(self.summary),
            self._table() or "",
            *map(card_of, self.findings),
            *self._further_questions(),
            *(card_of(each, is_advice=True) for each in self.advice),
            *self._closing(),
        ]
