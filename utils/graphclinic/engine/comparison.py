"""Whether two values are equal, different, or cannot be compared, and why."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Literal

import numpy as np

from graphclinic.engine.values import PIECE, Label, Role, Value, Values, is_inexact

RELATIVE = {"bfloat16": 4e-2, "float16": 1e-2, "float32": 1e-4, "float64": 1e-9}
RELATIVE |= {"complex64": RELATIVE["float32"], "complex128": RELATIVE["float64"]}
# XLA flushes to zero what is too small for a type's full precision.
_SMALLEST = {"float16": 2e-7, "float64": 1e-300, "complex128": 1e-300}
_MARGIN = 4  # times the widest spread that perturbing gave any entry
_OWN_MARGIN = 100  # times an entry's own spread, which a few samples tell only roughly
_SMOOTH = 1e-4  # a spread beyond this share of the scale is a jump, which any entry might make
_LEAST_MASK = 9e3  # -1e4 is the mildest in use, and bfloat16 rounds it down
_MOST_ROUNDING = 0.1  # a gap beyond this share of the scale is never called equal


@dataclass(frozen=True)
class Difference:
    aspect: Literal["presence", "none", "dtype", "shape", "entries"]
    expected: object
    actual: object
    index: tuple[int, ...] = ()
    count: int = 0  # of the entries that differ
    gap: float = 0.0  # the widest among them

    def sides(self) -> tuple[str, str]:
        """To complete "X ... eagerly, but ... as a graph"."""
        if self.aspect == "presence":
            return ("exists", "not") if self.expected else ("is missing", "exists")
        if self.aspect == "none":
            return ("is None", "a tensor") if self.expected is None else ("is a tensor", "None")
        if self.aspect != "entries":
            verb = "is" if self.aspect == "dtype" else "has shape"
            return f"{verb} {self.expected}", str(self.actual)
        left, right = str(self.expected), str(self.actual)
        if isinstance(self.expected, np.inexact):
            shown = ((f"{self.expected:.{n}g}", f"{self.actual:.{n}g}") for n in (3, 6, 12))
            left, right = next((pair for pair in shown if pair[0] != pair[1]), (left, right))
        return f"at {list(self.index)} is {left}" if self.index else f"is {left}", right


def _pairs(*values: Value) -> Iterator[tuple[np.ndarray, ...]]:
    return zip(*(value.pieces() for value in values), strict=True)


def _numbers(piece: np.ndarray) -> np.ndarray:
    return piece if piece.dtype.kind in "fc" else piece.astype(np.float64)


def difference(
    expected: Value | None,
    actual: Value | None,
    relative: float | None = None,
    absolute: float | Iterator[np.ndarray] = 0.0,
) -> Difference | None:
    """`relative` defaults to what suits the type. `absolute` may be given piece by piece."""
    if expected is None or actual is None:
        return None if expected is actual else Difference("none", expected, actual)
    if expected.shape != actual.shape:
        return Difference("shape", expected.shape, actual.shape)
    if expected.dtype != actual.dtype:
        return Difference("dtype", expected.dtype, actual.dtype)
    if expected.digest == actual.digest:
        return None
    relative = RELATIVE.get(expected.dtype, 0.0) if relative is None else relative
    first, count, gap = None, 0, 0.0
    for number, (left, right) in enumerate(_pairs(expected, actual)):
        allowed = next(absolute) if isinstance(absolute, Iterator) else absolute
        wrong = np.asarray(left != right)
        if not wrong.any():
            continue
        if left.dtype.kind in "fciub":
            with np.errstate(all="ignore"):
                gaps = np.abs(_numbers(left) - right)
                if is_inexact(expected.dtype):
                    allowed = (
                        allowed + relative * np.abs(left) + _SMALLEST.get(expected.dtype, 2e-38)
                    )
                    wrong &= ~(np.isnan(left) & np.isnan(right))
                wrong &= ~((gaps < allowed) & np.isfinite(gaps))
            gap = max(gap, float(np.where(np.isnan(gaps), np.inf, gaps)[wrong].max(initial=0.0)))
        count += int(wrong.sum())
        if first is None and count:
            at = int(wrong.argmax())
            first = left[at], right[at], np.unravel_index(number * PIECE + at, expected.shape)
    if first is None:
        return None
    return Difference("entries", first[0], first[1], tuple(map(int, first[2])), count, gap)


def _sizes(value: Value) -> Iterator[np.ndarray]:
    return (np.abs(_numbers(piece)) for piece in value.pieces() if piece.dtype.kind in "fciub")


def scale(value: Value, below: float = np.inf) -> float:
    """The largest magnitude under `below`."""
    return max(
        (float(size.max(where=size < below, initial=0)) for size in _sizes(value)), default=0
    )


def _mask_size(value: Value) -> float:
    """Entries from this size up stand far apart from the rest, as a mask's do."""
    huge = (size.min(where=size >= _LEAST_MASK, initial=np.inf) for size in _sizes(value))
    stand_apart = 0 < 100 * scale(value, _LEAST_MASK) < min(huge, default=np.inf) < np.inf
    return _LEAST_MASK if stand_apart else np.inf


def _spreads(samples: Sequence[Value], mask: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """How far each entry strays from the first sample's, and which entries are masked."""
    for steady, *perturbed in _pairs(*samples):
        with np.errstate(all="ignore"):
            spread = np.zeros(steady.shape, _numbers(steady).real.dtype)
            for gap in (np.abs(_numbers(each) - steady) for each in perturbed):
                np.maximum(spread, gap, out=spread, where=np.isfinite(gap))
        yield spread, np.abs(_numbers(steady)) >= mask


@dataclass(frozen=True)
class Equal:
    unsettled: tuple[Label, ...] = ()  # a few variables or gradients that rounding swamps


@dataclass(frozen=True)
class Different:
    label: Label
    call: int
    difference: Difference


@dataclass(frozen=True)
class NotCompared:
    reason: str


Comparison = Equal | Different | NotCompared


def beyond_rounding(
    expected: Value, actual: Value, found: Difference, samples: Sequence[Value]
) -> Difference | NotCompared | None:
    """`samples` are the same value from a steady run, and then from runs that were perturbed."""
    if found.aspect != "entries" or expected.dtype == "string":
        return found
    mask = _mask_size(expected)
    size = max(scale(expected, mask), scale(actual, mask))
    if len(samples) < 2 or any(sample.shape != expected.shape for sample in samples):
        unmeasured = NotCompared("how far rounding moves it could not be measured")
        return found if found.gap > _MOST_ROUNDING * size else unmeasured
    widest, widest_masked, low = 0.0, 0.0, np.inf
    for spread, masked in _spreads(samples, mask):
        widest_masked = max(widest_masked, float(spread.max(where=masked, initial=0)))
        if (moved := spread[(spread > 0) & ~masked]).size:
            widest = max(widest, float(moved.max()))
            low = min(low, float(np.quantile(moved, 0.1, method="lower")))

    def allowed(spread: np.ndarray, masked: np.ndarray) -> np.ndarray:
        shared = _MARGIN * np.where(masked, max(widest, widest_masked), widest)
        if 0 < widest < _SMOOTH * size:  # then a large entry excuses no small one
            return np.minimum(_OWN_MARGIN * np.maximum(spread, low), shared)
        return shared

    if beyond := difference(expected, actual, absolute=starmap(allowed, _spreads(samples, mask))):
        return beyond
    is_zero = size < widest / 2 and is_inexact(expected.dtype)  # both are rounding and no more
    if is_zero or found.gap <= _MOST_ROUNDING * size:
        return None
    return NotCompared("rounding alone moves it as far as the two runs differ")


def compare(
    reference: Sequence[Values],
    other: Sequence[Values],
    perturbed: Callable[[], Sequence[Sequence[Values]]] | None,
) -> Comparison:
    """Two runs, call by call. Without `perturbed`, only a value's own type allows for rounding."""
    unsettled: dict[Label, NotCompared] = {}
    for call, (expected, actual) in enumerate(zip(reference, other, strict=False)):
        for label in {**expected, **actual}:
            if label not in expected or label not in actual:
                if label.role is Role.RESULT:
                    missing = Difference("presence", label in expected, label in actual)
                    return Different(label, call, missing)
                continue
            left, right = expected[label], actual[label]
            found: Difference | NotCompared | None = difference(left, right)
            if isinstance(found, Difference) and found.aspect == "entries" and perturbed:
                assert left and right
                samples = [value for run in perturbed() if (value := run[call].get(label))]
                found = beyond_rounding(left, right, found, samples)
            if isinstance(found, Difference):
                return Different(label, call, found)
            if found:
                unsettled.setdefault(label, found)
    for label, why in unsettled.items():
        peers = [each for each in reference[0] if each.role is label.role]
        if label.role is Role.RESULT or 2 * len(unsettled) >= len(peers):
            return NotCompared(f"{label} differs, but {why.reason}")
    return Equal(tuple(unsettled))
