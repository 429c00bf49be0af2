"""Where the eager run is itself wrong: what may differ from it, and the test that stands in."""

import numpy as np

from graphclinic.engine.values import Label, Role, Value, Values, is_inexact
from graphclinic.faults.editing.edits import Tolerance


def entries(value: Value) -> np.ndarray:
    return np.concatenate([*value.pieces()] or [np.zeros(0)])


def _like(flat: np.ndarray, value: Value) -> Value:
    return Value.of(flat.astype(entries(value).dtype).reshape(value.shape), value.dtype)


def excuse(expected: Values, actual: Values, tolerance: Tolerance) -> dict[Label, np.ndarray]:
    """Changes `expected` where it is no reference. Gives the gradient entries that lack one."""
    unchecked = {}
    for label, old in expected.items():
        new, is_gradient = actual.get(label), label.role is Role.GRADIENT
        if not new or (old and old.shape != new.shape):
            continue
        if is_gradient and Tolerance.LOST_GRADIENTS in tolerance:
            was = entries(old) if old else np.nan
            expected[label] = new
            unchecked[label] = np.flatnonzero(~np.isclose(entries(new), was, 1e-5, 0))
        elif old and old.dtype == "int32" and Tolerance.WHOLE_NUMBERS in tolerance:
            is_wider = is_inexact(new.dtype) or new.dtype == "int64"
            expected[label] = _like(entries(old), new) if is_wider else old
        elif old and not old.is_finite and old.dtype == new.dtype:
            was, now = entries(old), entries(new)
            if is_gradient or Tolerance.BAD_NUMBERS in tolerance:
                expected[label] = _like(np.where(np.isfinite(was), was, now), new)
            if is_gradient:
                unchecked[label] = np.flatnonzero(~np.isfinite(was) & np.isfinite(now))
    return {label: found for label, found in unchecked.items() if found.size}
