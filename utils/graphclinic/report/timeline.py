"""The geometry of a run's timeline. A position is a percentage of a panel, from its top left."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, groupby
from typing import Literal


@dataclass(frozen=True)
class Scale:
    low: float
    high: float

    @property
    def is_logarithmic(self) -> bool:
        """On a linear scale, a loss that explodes would flatten all that came before it."""
        return self.low > 0 and self.high > 1000 * self.low

    def y(self, loss: float) -> float:
        # Halving keeps the difference between two huge losses finite.
        values = (self.low, self.high, loss)
        low, high, at = (math.log(each) if self.is_logarithmic else each / 2 for each in values)
        return round(100 * ((high - at) / (high - low)), 2) if high > low else 50

    def labels(self) -> list[str]:
        """The top and the bottom, with enough digits to tell them apart."""
        for digits in range(3, 18):
            high, low = f"{self.high:.{digits}g}", f"{self.low:.{digits}g}"
            if high != low:
                return [high, low]
        return [f"{self.high:.3g}"]


@dataclass(frozen=True)
class Curve:
    label: str
    points: Sequence[tuple[int, float]]  # the training step, counted from 1, and the loss

    def _stretches(self, finite: bool) -> list[list[tuple[int, float]]]:
        groups = groupby(self.points, key=lambda point: math.isfinite(point[1]))
        return [list(points) for is_finite, points in groups if is_finite == finite]

    def lines(self) -> list[list[tuple[int, float]]]:
        """No line crosses a step whose loss is not finite."""
        return self._stretches(finite=True)

    def breaks(self) -> list[tuple[int, float]]:
        """Each point at which the loss stops being finite."""
        return [points[0] for points in self._stretches(finite=False)]

    def scale(self) -> Scale | None:
        losses = [loss for _, loss in self.points if math.isfinite(loss)]
        return Scale(min(losses), max(losses)) if losses else None


@dataclass(frozen=True)
class Bar:
    function: str
    kind: Literal["trace", "compilation", "trace and compilation"]
    step: int  # how many training steps had finished before the call
    seconds: float


@dataclass(frozen=True)
class Timeline:
    steps: int
    curves: Sequence[Curve]
    bars: Sequence[Bar]
    not_drawn: Sequence[str]  # the training steps whose differentiated value could not be read

    def x(self, step: int) -> float:
        return round(100 * step / max(self.steps, 1), 2)

    def ticks(self) -> range:
        """Round numbers, and few enough of them to fit on a phone."""
        most = 5 if self.steps < 10_000 else 3
        strides = (digit * 10**power for power in count() for digit in (1, 2, 5))
        return range(0, self.steps + 1, next(n for n in strides if self.steps // n <= most))

    def rows(self) -> dict[tuple[str, str], list[Bar]]:
        """The bars of each function and kind."""
        rows: dict[tuple[str, str], list[Bar]] = {}
        for bar in self.bars:
            rows.setdefault((bar.function, bar.kind), []).append(bar)
        return rows

    @staticmethod
    def seconds_by_step(bars: Sequence[Bar]) -> dict[int, float]:
        """Bars at the same step would hide one another, so they are added up."""
        steps = sorted({bar.step for bar in bars})
        return {step: sum(bar.seconds for bar in bars if bar.step == step) for step in steps}
