"""The gradient of a result under fixed, uneven weights. A plain sum hides faults, as of softmax."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphclinic.tfcompat.hooks import own_code
from graphclinic.tfcompat.lazy import tf

_PERIOD = 1009


@functools.cache
def _table(seed: int) -> np.ndarray:
    return np.random.RandomState(seed).uniform(0.5, 1.5, _PERIOD)


def weights(seed: int, like: tf.Tensor, factor: Any = None) -> tf.Tensor:
    size = like.shape.num_elements()
    few = size is not None and size <= _PERIOD
    table = _table(seed)[:size].reshape(like.shape) if few else _table(seed)
    period = tf.constant(table.astype(like.dtype.as_numpy_dtype))
    if factor is not None:
        period *= tf.cast(factor, like.dtype)
    if few:
        return period
    if size is None:
        return tf.reshape(tf.gather(period, tf.range(tf.size(like)) % _PERIOD), tf.shape(like))
    return tf.reshape(tf.tile(period, [size // _PERIOD + 1])[:size], like.shape)


def weighted_gradient(
    tape: tf.GradientTape, results: Sequence[tf.Tensor], sources: Any, factor: Any = None
) -> Any:
    """`factor` is a variable that holds 1, which keeps XLA from folding the gradient away."""
    with own_code():
        cotangents = [weights(seed, result, factor) for seed, result in enumerate(results)]
    return tape.gradient(list(results), sources, cotangents)
