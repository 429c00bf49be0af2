"""The result of watching a program."""

from dataclasses import dataclass, field
from typing import Any

from graphclinic.diagnosis.report import Block, Report, what_was_shown
from graphclinic.programs import on_a_chip

_MOST_SHOWN = 4  # functions that the summary speaks of


@dataclass(frozen=True, repr=False)
class ProgramReport(Report):
    """A report that also lists what was `watched`, and what was `not_watched`."""

    watched: list[dict[str, Any]] = field(default_factory=list)
    not_watched: list[str] = field(default_factory=list)
    _timeline: list[tuple[str, float, float]] = field(default_factory=list)  # kind, time, amount

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"watched": self.watched, "not_watched": self.not_watched}

    def _shown(self) -> str:
        def shown(part: dict[str, Any]) -> str:
            if part["kind"] == "eager tape":
                return f"The eager gradients of line {part['line']} show no fault."
            if not part["outcomes"]:
                return f"`{part['name']}` was traced without a fault, but was not run on a copy."
            return what_was_shown(f"`{part['name']}`", part["outcomes"])

        steps_first = sorted(self.watched, key=lambda part: part["kind"] == "pipeline")
        sentences = list(dict.fromkeys(filter(None, map(shown, steps_first))))
        if others := sentences[_MOST_SHOWN:]:
            sentences[_MOST_SHOWN:] = [f"Nothing was found in the other {len(others)} either."]
        return " ".join(sentences)

    def _blocks(self) -> list[Block]:
        def described(part: dict[str, Any]) -> str:
            counts = [
                f"{part[n]} {n if part[n] != 1 else n[:-1]}" for n in ("calls", "traces") if part[n]
            ]
            return f"{part['name']} ({', '.join([part['mode'], *counts])})"

        watched = [f"Watched: {'; '.join(map(described, self.watched))}."] * bool(self.watched)
        on_chip = (on_a_chip.described(p["name"], p["tpu"]) for p in self.watched if p["tpu"])
        said = {gap.reason for gap in self.incomplete}
        not_watched = (not_watched_sentence(each) for each in self.not_watched)
        return [
            *super()._blocks(),
            *(block for blocks in on_chip for block in blocks if block),
            *watched,
            *(sentence for sentence in not_watched if sentence not in said),
        ]


def not_watched_sentence(entry: str) -> str:
    return f"Not examined: {entry.rstrip('.')}."
