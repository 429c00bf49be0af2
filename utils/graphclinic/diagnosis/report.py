"""The result of a diagnosis, for programs, terminals and notebooks."""

import re
import textwrap
from dataclasses import asdict, dataclass, field
from html import escape
from typing import Any, Literal

from graphclinic.catalogue.cards import WIDTH, Card, prose_html, without_maths
from graphclinic.catalogue.findings import Finding, as_dict, card_of
from graphclinic.diagnosis.gaps import Gap, other_notes

__all__ = ["Finding", "Report"]

NOT_COMPARED, NO_VERDICT = "not compared", "no verdict"
SOUND = ("ok", "n/a", NOT_COMPARED, NO_VERDICT)  # the outcomes that show no fault
_HEADINGS = {"eager": "eager", "graph": "graph", "xla": "XLA", "tpu": "TPU compiler"}
_ABILITIES = {"eager": "runs eagerly", "graph": "runs as a graph", "xla": "compiles under XLA"}
_ROWS = {"value": "", "gradient": "_grad"}
Verdict = Literal["clean", "findings", "incomplete"]
EXIT_STATUS: dict[Verdict, int] = {"clean": 0, "findings": 1, "incomplete": 2}
Block = Card | Gap | str | list[list[str]]  # the last is a table, with its headings first
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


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


@dataclass(frozen=True, repr=False)
class Report:
    """What `diagnose` returns: a `verdict`, the `outcomes` of its runs, and a list of `findings`.

    `advice` has the shape of a finding, and holds what is true but harmless. `incomplete` lists the
    questions that went unanswered. `notes` say all that was not judged, and why.
    """

    outcomes: dict[str, str]
    findings: list[Finding]
    notes: tuple[str, ...] = ()
    advice: list[Finding] = field(default_factory=list)
    incomplete: tuple[Gap, ...] = ()
    _name: str = "The function"
    _interrupted: bool = False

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
            return f"Clean: {self._shown()}"
        if self.incomplete and self.findings:
            return f"Findings, and there may be more. {self.incomplete[0]}"
        return f"Incomplete: {self.incomplete[0]}" if self.incomplete else ""

    def _shown(self) -> str:
        return f"{what_was_shown(self._name, self.outcomes)} This holds for the given arguments."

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

    def _table(self) -> list[list[str]]:
        columns = [mode for mode in _HEADINGS if mode in self.outcomes]
        rows = [
            [name, *(self.outcomes.get(mode + suffix, "n/a") for mode in columns)]
            for name, suffix in _ROWS.items()
        ]
        return [["", *(_HEADINGS[mode] for mode in columns)], *rows] if columns else []

    def _further_gaps(self) -> list[Gap]:
        """The summary has the words of the first gap, but not its traceback."""
        return [gap for gap in self.incomplete if gap is not self.incomplete[0] or gap.traceback]

    def _blocks(self) -> list[Block]:
        advice = (card_of(each, harmless=True) for each in self.advice)
        notes = other_notes(self.notes, self.incomplete)
        return [*map(card_of, self.findings), *self._further_gaps(), *advice, *notes]

    def __repr__(self) -> str:
        width = max([11, *(len(outcome) + 2 for outcome in self.outcomes.values())])
        table = "\n".join("".join(f"{c:<{width}}" for c in row).rstrip() for row in self._table())
        blocks = map(as_text, self._blocks())
        # The reason for an incomplete report stays on one line, for a log that shows only one.
        summary = textwrap.fill(self.summary, WIDTH) if self.ok else self.summary
        return _CONTROL.sub(" ", "\n\n".join(filter(None, [summary, table, *blocks])))

    def _summary_html(self) -> str:
        return as_html(self.summary) if self.summary else ""

    def _table_html(self) -> str:
        if not (table := self._table()):
            return ""
        parts = ["<table><tr>", *(f"<th>{name}</th>" for name in table[0]), "</tr>"]
        for name, *outcomes in table[1:]:
            parts += [f"<tr><th>{name}</th>", *map(_outcome_html, outcomes), "</tr>"]
        return "".join([*parts, "</table>"])

    def _repr_html_(self) -> str:
        blocks = map(as_html, self._blocks())
        return without_maths([self._summary_html(), self._table_html(), *blocks])


def as_text(block: Block) -> str:
    if isinstance(block, Gap):
        return block.traceback or textwrap.fill(f"Also incomplete: {block}", WIDTH)
    if not isinstance(block, list):
        return block.as_text() if isinstance(block, Card) else textwrap.fill(block, WIDTH)
    first, *others = (max(map(len, column)) for column in zip(*block, strict=True))
    rows = ([name.ljust(first), *map(str.rjust, rest, others)] for name, *rest in block)
    return "\n".join("  " + "  ".join(row) for row in rows)


def as_html(block: Block) -> str:
    if isinstance(block, Gap):
        text = block.traceback
        return f"<pre>{escape(text)}</pre>" if text else as_html(f"Also incomplete: {block}")
    if not isinstance(block, list):
        return block.as_html() if isinstance(block, Card) else f"\n<p>{prose_html(block)}</p>"
    tags = ["th", *["td"] * (len(block) - 1)]
    rows = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(tags, block, strict=True)
    )
    return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>"


def _outcome_html(outcome: str) -> str:
    if outcome in SOUND:
        mark = {"ok": "✓ ", "n/a": ""}.get(outcome, "? ")
        return f"<td>{mark}{outcome}</td>"
    return f'<td style="background:rgba(213,94,0,.25)"><b>✗ {outcome}</b></td>'
