"""One fault at one line, in words, as `explain`, `diagnose` and `fix` all report it."""

from dataclasses import asdict, dataclass, field
from typing import Any

from graphclinic.faults import faults
from graphclinic.faults.entries import UNKNOWN
from graphclinic.report.blocks import Card

_NO_CAUSE = "The cause is not known: no fault in the catalogue matches what was seen."
_CUT_IT_DOWN = (
    "Return early from the function, and diagnose it again. Repeat this until you have the "
    "smallest part that still fails."
)


@dataclass(frozen=True)
class Finding:
    """One fault: its `id`, `cause`, `fix`, `file`, `line` and `lesson`, and what was `observed`.

    `measured` is true if an experiment showed the cause. Otherwise the cause is only likely: it was
    inferred from an error message or from the source. `explain` runs nothing, so it observes and
    measures nothing.
    """

    id: str
    cause: str
    fix: str
    file: str | None
    line: int | None
    lesson: int | None
    observed: str = ""
    measured: bool = False
    _where: str = field(default="", repr=False, compare=False)
    _source: str = field(default="", repr=False, compare=False)


def finding_of(fault_id: str, file: str | None, line: int | None, **more: Any) -> Finding:
    if fault := faults().get(fault_id):
        return Finding(fault_id, fault.cause, fault.fix, file, line, fault.lesson, **more)
    return Finding(UNKNOWN, _NO_CAUSE, _CUT_IT_DOWN, file, line, None, **more)


def as_dict(finding: Finding) -> dict[str, Any]:
    fields = asdict(finding).items()
    return {key: value for key, value in fields if not key.startswith("_") and value != ""}


def card_of(finding: Finding, is_advice: bool = False) -> Card:
    is_known = finding.id != UNKNOWN
    parts = {"Seen": finding.observed} if finding.observed else {}
    parts["Likely cause" if is_known and not finding.measured else "Cause"] = finding.cause
    parts["Fix" if is_known else "Next"] = finding.fix
    title = f"Advice: {finding.id}" if is_advice else finding.id
    where = finding._where or (f"{finding.file}, line {finding.line}" if finding.file else "")
    return Card(title, where, parts, finding._source, is_advice, finding.id if is_known else "")
