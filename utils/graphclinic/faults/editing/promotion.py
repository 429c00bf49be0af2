"""Which dtype holds the values of several others. The rewrites and the checks share this rule."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

FLOATS = ("float64", "float32", "bfloat16", "float16")
INTEGERS = tuple(f"{sign}int{bits}" for bits in (64, 32, 16, 8) for sign in ("", "u"))
COMPARING_OPS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


@dataclass(frozen=True)
class Narrowing:
    """A cast to a narrower dtype, or a reduction in a dtype that NumPy would have widened."""

    source: str
    target: str | None = None

    @property
    def is_cast(self) -> bool:
        return self.target is not None


def common_dtype(dtypes: Iterable[str], exact: bool = False) -> str:
    """The dtype in which to combine operands of these dtypes.

    This is NumPy's promotion, except that an integer beside a float32 becomes a float32, because
    the rest of a model expects that type. A float32 rounds integers above 2**24, which can change
    the outcome of a comparison. `exact` therefore turns the exception off.
    """
    names = set(dtypes)
    if "bfloat16" in names:  # NumPy does not know this type.
        if names <= {"bfloat16", "bool", "int8", "uint8"}:
            return "bfloat16"
        names = names - {"bfloat16"} | {"float32"}
    floats = names & set(FLOATS)
    if floats and not exact and names - floats <= set(INTEGERS):
        wide_integers = names - floats - {"int8", "uint8"}
        names = floats | {"float32"} if wide_integers else floats
    return np.result_type(*names).name


def is_narrowing(source: str, target: str) -> bool:
    """Whether a cast can lose a value's range, sign, fraction or floating-point precision."""
    known = {*FLOATS, *INTEGERS, "bool"}
    return {source, target} <= known and common_dtype([source, target]) != target
