"""What `stages` returns."""

import textwrap
from collections.abc import Collection

from graphclinic.errors import ClinicError
from graphclinic.markup import render
from graphclinic.notebook.figures import COLOURS
from graphclinic.stageview.drawing import draw
from graphclinic.stageview.legend import Legend
from graphclinic.stageview.model import TITLES, Reading, every_step
from graphclinic.stageview.rows import ROOM, as_text, label_width, rows_of, short_program

_WIDTH = 96
# course/nbval.cfg masks all that stands between these two.
_OPENING, _CLOSING = "Compiled for this processor.", "Another processor may get another program."


class Stages:
    """One function, stage by stage. It draws itself in a notebook, and prints as text.

    `errors` holds the short error of each stage that failed, by the stage's name.
    """

    def __init__(self, reading: Reading, shown: Collection[str]) -> None:
        self.errors = reading.errors
        self._reading, self._legend = reading, Legend(reading)
        reached = {"python", "autograph", *reading.programs} & {*shown}
        self._shown = [stage for stage in TITLES if stage in reached or stage in self.errors]

    def text(self, stage: str) -> str:
        """One of the stages that are shown, as text and with nothing folded."""
        if stage in self.errors:
            raise ClinicError(f"The stage {stage!r} failed: {self.errors[stage]}")
        if stage not in self._shown:
            raise ClinicError(f"{stage!r} is not among the stages shown: {', '.join(self._shown)}")
        return as_text(rows_of(self._reading, self._legend, stage, whole=True))

    def _title(self, stage: str) -> str:
        return f"{TITLES[stage]}: failed" if stage in self.errors else TITLES[stage]

    def _plain(self, stage: str) -> str:
        if stage in self.errors:
            return "\n".join(textwrap.fill(line, _WIDTH) for line in self.errors[stage].split("\n"))
        text = as_text(rows_of(self._reading, self._legend, stage))
        return f"{_OPENING}\n{text}\n{_CLOSING}" if stage == "optimized" else text

    def __repr__(self) -> str:
        return "\n\n".join(
            f"--- {self._title(stage)} ---\n{self._plain(stage)}" for stage in self._shown
        )

    def _repr_html_(self) -> str:
        reading, legend = self._reading, self._legend
        reached = [stage for stage in self._shown if stage not in self.errors]
        return render(
            "stageview/templates/stages.html",
            titles={stage: self._title(stage) for stage in self._shown},
            errors=self.errors,
            rows={stage: rows_of(reading, legend, stage) for stage in reached},
            graph=draw(short_program(reading, "graph"), legend) if "graph" in reached else None,
            op_count=len(list(every_step(reading.programs.get("graph", ())))),
            opening=_OPENING,
            closing=_CLOSING,
            colours=COLOURS,
            label_width=label_width,
            most_unfolded=2 * ROOM,
        )
