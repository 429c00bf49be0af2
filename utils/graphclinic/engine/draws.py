"""Random numbers that are the same eagerly, in a graph and under XLA.

Stateless draws of bits agree in every mode. All other draws are rebuilt on those, and a stateful
one takes its key from a counter.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from graphclinic.tfcompat import private
from graphclinic.tfcompat.lazy import tf

_RANDOM_OP = re.compile(
    r"(Stateless|Stateful)?(Random(?!GetKey|GetAlg|Dataset)|Multinomial|SampleDistorted"
    r"|(Parameterized)?TruncatedNormal)|StatelessShuffle|NonDeterministic|\w+CandidateSampler"
)
SCOPE = "shared_draw"
_PHILOX = 1
_Draw = Callable[..., Any]


def is_random(op_type: str) -> bool:
    return bool(_RANDOM_OP.match(op_type))


def _unit(shape: Any, key: Any, counter: Any) -> tf.Tensor:
    """Between 0 and 1, and never either."""
    bits = tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=shape, key=key, counter=counter, alg=_PHILOX, dtype=tf.uint32
    )
    high = tf.cast(tf.bitwise.right_shift(bits, tf.constant(10, tf.uint32)), tf.float32)
    return (high + 0.5) * 2.0**-22


def _uniform(shape: Any, key: Any, counter: Any, dtype: Any) -> tf.Tensor:
    steps = {tf.float16: 2.0**10, tf.bfloat16: 2.0**7}.get(tf.as_dtype(dtype))
    unit = _unit(shape, key, counter)
    return tf.cast(tf.floor(unit * steps) / steps if steps else unit, dtype)


def _normal_within(sigmas: float) -> _Draw:
    def normal(shape: Any, key: Any, counter: Any, dtype: Any) -> tf.Tensor:
        # Tabled, since each mode has its own approximation of any formula.
        steps = 4096
        reach = math.erf(sigmas / math.sqrt(2))
        with tf.init_scope():
            middles = (tf.range(steps, dtype=tf.float64) + 0.5) / steps
            table = (tf.math.erfinv((2 * middles - 1) * reach) * math.sqrt(2)).numpy()
        positions = tf.cast(_unit(shape, key, counter) * steps, tf.int32)
        return tf.gather(table.astype(tf.as_dtype(dtype).as_numpy_dtype), positions)

    return normal


def _shuffled(value: Any, key: Any, counter: Any) -> tf.Tensor:
    return tf.gather(value, tf.argsort(_unit(tf.shape(value)[:1], key, counter), stable=True))


def _key_of(seed: Any) -> tuple[Any, Any]:
    # XLA makes another key of a seed that is negative or needs 64 bits.
    return private.original("stateless.key")(tf.cast(seed, tf.int32) & (2**31 - 1))


def _categorical(logits: Any, samples: Any, seed: Any, dtype: Any) -> tf.Tensor:
    logits = tf.cast(logits, tf.float32)
    size = tf.shape(logits)
    unit = _unit([size[0], samples, size[1]], *_key_of(seed))
    return tf.argmax(logits[:, None] - tf.math.log(-tf.math.log(unit)), -1, dtype or tf.int64)


class SharedDraws:
    def __init__(self) -> None:
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)

    def _seed(self) -> tf.Tensor:
        return tf.stack([tf.cast(self.count.assign_add(1), tf.int32), 7])

    def listeners(self) -> dict[str, private.Listener]:
        def stateful(draw: _Draw) -> _Draw:
            return lambda shape, dtype, **_: draw(shape, *_key_of(self._seed()), dtype)

        def stateless(draw: _Draw) -> _Draw:
            return lambda shape, key, counter, dtype, **_: draw(shape, key, counter, dtype)

        normal, truncated = _normal_within(math.inf), _normal_within(2)
        random = tf.random
        draws: dict[str, _Draw] = {
            "random.uniform": stateful(_uniform),
            "random.normal": stateful(normal),
            "random.truncated_normal": stateful(truncated),
            "random.uniform_int": lambda shape, low, high, **_: random.stateless_uniform(
                shape, self._seed(), low, high, low.dtype
            ),
            "random.shuffle": lambda value, **_: _shuffled(value, *_key_of(self._seed())),
            "random.categorical": lambda logits, samples, output_dtype, **_: _categorical(
                logits, samples, self._seed(), output_dtype
            ),
            "random.gamma": lambda shape, alpha, **_: random.stateless_gamma(
                tf.concat([shape, tf.shape(alpha)], 0), self._seed(), alpha, dtype=alpha.dtype
            ),
            "random.poisson": lambda shape, rate, dtype, **_: random.stateless_poisson(
                tf.concat([shape, tf.shape(rate)], 0), self._seed(), rate, dtype
            ),
            "stateless.key": _key_of,
            "stateless.uniform": stateless(_uniform),
            "stateless.normal": stateless(normal),
            "stateless.truncated_normal": stateless(truncated),
            "stateless.shuffle": lambda value, key, counter, **_: _shuffled(value, key, counter),
            "stateless.categorical": lambda logits, samples, seed, output_dtype: _categorical(
                logits, samples, seed, output_dtype
            ),
        }

        def instead(draw: _Draw) -> private.Listener:
            def listener(_: Any, *args: Any, **kwargs: Any) -> Any:
                with tf.name_scope(SCOPE):
                    return draw(*args, **kwargs)

            return listener

        return {site: instead(draw) for site, draw in draws.items()}
