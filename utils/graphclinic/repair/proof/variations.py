"""Other inputs, made from the given ones. The same variation always gives the same numbers."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

ArgumentKind = Literal["given", "other", "wider", "negated", "smaller", "zeros", "ties"]
VariableKind = Literal["other variables", "negated variables", "thresholds"]
LimitKind = Literal["largest", "smallest"]
_PHRASES = {
    "given": "the given arguments",
    "other": "other values in the same range",
    "wider": "larger values of both signs",
    "negated": "the values negated",
    "smaller": "values near zero",
    "zeros": "zeros",
    "ties": "ties",
    "other variables": "other values of the variables",
    "negated variables": "the variables negated",
    "thresholds": "scalar variables just above an argument's value",
    "largest": "the largest value of its type",
    "smallest": "the smallest value of its type",
}


@dataclass(frozen=True)
class Variation:
    kind: ArgumentKind | VariableKind | LimitKind = "given"
    rows: int | Literal["more"] | None = None  # of the batch
    shares_python_draws: bool = False
    integer: str = ""  # The name of the argument or variable that is set to a limit.
    magnitude: int | None = None  # If given, the integer goes only this far from zero.
    spared: frozenset[str] = frozenset()  # The variables that keep their values.

    @property
    def is_of_variables(self) -> bool:
        return self.kind in get_args(VariableKind)

    @property
    def is_at_a_limit(self) -> bool:
        return self.kind in get_args(LimitKind)

    def __str__(self) -> str:
        phrase = (
            f"`{self.integer}` at {_PHRASES[self.kind]}" if self.integer else _PHRASES[self.kind]
        )
        if self.rows is None:
            return phrase
        batch = "a larger batch" if self.rows == "more" else f"a batch of {self.rows}"
        return batch if self.kind in ("given", "other") else f"{phrase} in {batch}"

    def values(self, array: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Other values for an argument."""
        if self.kind == "given" or self.is_at_a_limit or self.is_of_variables:
            return array
        if not array.size or array.dtype.kind in "OSU":
            return array
        if self.kind == "ties":  # all rows alike, and pairs within a row
            rows = np.broadcast_to(array[:1], array.shape) if array.ndim > 1 else array
            return rows[..., np.arange(array.shape[-1]) // 2 * 2] if array.ndim else array
        if array.dtype.kind in "iub":
            return self._whole_numbers(array, generator)
        if self.kind == "other" and array.dtype.kind != "c" and np.isfinite(array).all():
            low, high = float(array.min()), float(array.max())
            low = low if low < high else low / 2
            return generator.uniform(min(low, high), max(low, high), array.shape)
        if self.kind == "wider":
            size = float(np.abs(array[np.isfinite(array)]).max(initial=1))
            return generator.normal(0, 2 * size, array.shape)
        if self.kind == "zeros":
            return np.zeros_like(array)
        return array * {"negated": -1, "smaller": 0.05}.get(self.kind, 0.7)

    def _whole_numbers(self, array: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """They may be labels, positions or sizes, so they stay near those given."""
        if array.ndim:
            mixed = generator.choice(array.ravel(), array.shape)
            return mixed if self.kind in ("other", "wider") else array
        if array.dtype.kind == "b":
            return ~array if self.kind in ("other", "negated") else array
        return array + 1 if self.kind == "wider" else array // 2 if self.kind == "other" else array

    def limit(self, array: np.ndarray) -> np.ndarray:
        """An array of integers or booleans, filled with one end of its type's range."""
        if array.dtype.kind == "b":
            return np.full_like(array, self.kind == "largest")
        limits = np.iinfo(array.dtype)
        far = self.magnitude or 2**64
        value = min(far, limits.max) if self.kind == "largest" else max(-far, limits.min)
        return np.full_like(array, value)

    def variable_values(self, array: np.ndarray, typical: float | None) -> np.ndarray:
        """Other values for a variable. `typical` is one entry of the arguments.

        The result does not depend on the variable's name or position, because two functions may
        know the same variable by different names.
        """
        if array.dtype.kind in "iub":
            if self.kind != "other variables" or array.ndim:
                return array
            return ~array if array.dtype.kind == "b" else array + 1
        if array.dtype.kind != "f":
            return array
        if self.kind == "thresholds":
            # A fraction only changes a comparison if some value lies next to it.
            return array if array.ndim or typical is None else np.array(typical + 0.4)
        generator = np.random.default_rng(0)
        # Whole numbers and zeros get a fraction, and what is positive stays positive.
        moved = array * generator.uniform(0.6, 0.9, array.shape)
        moved += generator.uniform(0.01, 0.05, array.shape)
        return -moved if self.kind == "negated variables" else moved

    def batch(self, array: np.ndarray, given_rows: int | None) -> np.ndarray:
        if self.rows is None or array.shape[:1] != (given_rows,) or not given_rows:
            return array
        rows = given_rows + 3 if self.rows == "more" else self.rows
        return array[np.arange(rows) % given_rows]

    def prepare(self, subject: Any) -> None:
        from graphclinic.repair.proof.arguments import vary

        vary(subject, self)

    def during_call(self) -> AbstractContextManager[object]:
        from graphclinic.repair.proof.python_draws import taken_from_tensorflow

        return taken_from_tensorflow() if self.shares_python_draws else nullcontext()


VARIATIONS = (
    Variation(),
    Variation("other"),
    Variation("wider"),
    Variation("negated"),
    Variation("smaller"),
    Variation("zeros"),
    Variation("ties"),
    Variation("given", 1),
    Variation("other", "more"),
    Variation("other variables"),
    Variation("negated variables"),
    Variation("thresholds"),
    # Each of these is tried once for each integer input.
    Variation("largest"),
    Variation("smallest"),
)
