"""Where the eager run is itself wrong: what may differ from it, and the test that stands in."""

from enum import Flag, auto

import numpy as np

from graphclinic.engine.values import Label, Role, Value, Values, is_inexact


class Leeway(Flag):
    NONE = 0
    BAD_NUMBERS = auto()
    LOST_GRADIENTS = auto()
    WHOLE_NUMBERS = auto()
    NEW_STATE = auto()
    FIRST_CALL = auto()
    NARROWER_TYPE = auto()  # This needs old code that runs eagerly.


STAND_INS = {
    Leeway.BAD_NUMBERS: "Where the old code gives a NaN or an infinity, the new may give a number.",
    Leeway.LOST_GRADIENTS: "The old gradient is cut, so finite differences stand in for it.",
    Leeway.WHOLE_NUMBERS: "Where the old code gives an int32, the new may give a wider type.",
    Leeway.NEW_STATE: "The new code keeps variables that the old one lacks.",
    Leeway.FIRST_CALL: "Only the first call was compared: at each later one the old code starts "
    "afresh, and the new one goes on.",
    Leeway.NARROWER_TYPE: "The new code casts a value to a narrower type. The old code gives the "
    "same results when it runs eagerly.",
}


def entries(value: Value) -> np.ndarray:
    return np.concatenate([*value.pieces()] or [np.zeros(0)])


def _like(flat: np.ndarray, value: Value) -> Value:
    return Value.of(flat.astype(entries(value).dtype).reshape(value.shape), value.dtype)


def excuse(expected: Values, actual: Values, leeway: Leeway) -> dict[Label, np.ndarray]:
    """Changes `expected` where it is no reference. Gives the gradient entries that lack one."""
    unchecked = {}
    for label, old in expected.items():
        new, is_gradient = actual.get(label), label.role is Role.GRADIENT
        if not new or (old and old.shape != new.shape):
            continue
        if is_gradient and Leeway.LOST_GRADIENTS in leeway:
            was = entries(old) if old else np.nan
            expected[label] = new
            unchecked[label] = np.flatnonzero(~np.isclose(entries(new), was, 1e-5, 0))
        elif old and old.dtype == "int32" and Leeway.WHOLE_NUMBERS in leeway:
            is_wider = is_inexact(new.dtype) or new.dtype == "int64"
            expected[label] = _like(entries(old), new) if is_wider else old
        elif old and not old.is_finite and old.dtype == new.dtype:
            was, now = entries(old), entries(new)
            if is_gradient or Leeway.BAD_NUMBERS in leeway:
                expected[label] = _like(np.where(np.isfinite(was), was, now), new)
            if is_gradient:
                unchecked[label] = np.flatnonzero(~np.isfinite(was) & np.isfinite(now))
    return {label: found for label, found in unchecked.items() if found.size}
