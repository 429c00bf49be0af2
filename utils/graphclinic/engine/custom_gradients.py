"""Measuring a hand-written gradient, and the finite differences that it should match."""

from typing import Any

import numpy as np

from graphclinic.engine import gradients
from graphclinic.engine.observations import Event
from graphclinic.engine.tensors import array, is_float
from graphclinic.errortext import Place
from graphclinic.tfcompat.lazy import tf


def _slopes(function: Any, args: list[Any], kwargs: Any, index: int) -> tuple[float, float] | None:
    """The slope along one direction: as the gradient says, and as measured."""
    point = args[index]
    output, backward = function(*args, **kwargs)
    if not isinstance(output, tf.Tensor) or not is_float(output):
        return None
    # Reversing, scaling or clipping a gradient on purpose starts from the identity.
    if output.shape == point.shape and np.array_equal(array(output), array(point)):
        return None
    weights = 3 * gradients.weights(0, output)  # far from 1, in case it is ignored
    claimed = tf.nest.flatten(backward(weights))[index]
    if claimed is None:
        return None
    # Stepping along the claimed gradient's signs keeps its entries from cancelling.
    signs = np.where(array(claimed) < 0, -1, 1)
    direction = signs * array(gradients.weights(1, point)) * np.maximum(abs(array(point)), 0.1)

    def measured(step: float) -> float:
        def at(shift: float) -> float:
            moved = tf.constant(array(point) + shift * direction, point.dtype)
            result = function(*args[:index], moved, *args[index + 1 :], **kwargs)[0]
            return float(np.sum(array(result).astype(float) * array(weights)))

        return (at(step) - at(-step)) / (2 * step)

    coarse, fine = measured(4e-3), measured(1e-3)
    # A step function with a straight-through gradient has no slope to measure.
    if not fine or not np.isclose(coarse, fine, rtol=0.01, atol=0):
        return None
    return float(np.sum(array(claimed) * direction)), coarse


def slopes(function: Any, args: Any, kwargs: Any) -> list[Event]:
    """For each argument that has them: the two slopes, at the last line of the gradient."""
    given = [tf.convert_to_tensor(a) if isinstance(a, tf.Variable) else a for a in args]
    events = []
    for index, argument in enumerate(given):
        if not isinstance(argument, tf.Tensor) or argument.dtype not in (tf.float32, tf.float64):
            continue
        try:
            found = _slopes(function, given, kwargs, index)
        except Exception:  # a step may leave the function's domain; that proves nothing
            continue
        if found and np.isfinite(found).all():
            code = getattr(function(*given, **kwargs)[1], "__code__", function.__code__)
            last = max(line for _, _, line in code.co_lines() if line)
            events.append(Event("slopes", Place(code.co_filename, last, code.co_name), found))
    return events
