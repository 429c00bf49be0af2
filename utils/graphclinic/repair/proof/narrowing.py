"""The worker's task: list the calls in the user's code that can lose range or precision.

Other inputs do not show every such loss. A sum of bytes only overflows if it has enough terms,
and the inputs may not control a value that the function computes or captures.
"""

import functools
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Any
from unittest.mock import patch

import tensorflow as tf

from graphclinic.engine.harness import Harness
from graphclinic.engine.modes import Mode, RunConfig
from graphclinic.engine.subject import Subject
from graphclinic.errortext import is_user_file
from graphclinic.faults.editing.promotion import INTEGERS, Narrowing, is_narrowing
from graphclinic.repair.proof import lenient_ops

_Describer = Callable[..., Narrowing | None]


def _dtype_of(value: Any) -> str:
    """Empty for a Python value, which has no dtype until an op gives it one."""
    return tf.as_dtype(value.dtype).name if hasattr(value, "dtype") else ""


def _cast(x: Any, dtype: Any, name: Any = None) -> Narrowing | None:
    source, target = _dtype_of(x), tf.as_dtype(dtype).name
    return Narrowing(source, target) if is_narrowing(source, target) else None


def _accumulation(*dtypes: str) -> _Describer:
    def describe(*args: Any, **kwargs: Any) -> Narrowing | None:
        dtype = _dtype_of(args[0]) if args else ""
        return Narrowing(dtype) if dtype in dtypes else None

    return describe


_SMALL_INTEGERS = tuple(name for name in INTEGERS if not name.endswith("64"))
# NumPy computes each of these reductions in a wider type than the listed ones.
_WATCHED: list[tuple[Any, str, _Describer]] = [
    (tf, "cast", _cast),
    (tf, "reduce_sum", _accumulation(*_SMALL_INTEGERS)),
    (tf, "reduce_prod", _accumulation(*_SMALL_INTEGERS)),
    (tf, "cumsum", _accumulation(*_SMALL_INTEGERS)),
    (tf, "reduce_mean", _accumulation(*INTEGERS, "float16")),
    (tf.experimental.numpy, "mean", _accumulation("float16")),
]


def _is_users(frame: FrameType) -> bool:
    """The lenient reference stands for the user's code. A library's casts are its own business."""
    return is_user_file(frame.f_code.co_filename) or frame.f_globals is vars(lenient_ops)


def narrowing_calls(packed: bytes) -> Counter[Narrowing]:
    """Count them in an eager run."""
    found: Counter[Narrowing] = Counter()

    def watched(function: Callable[..., Any], describe: _Describer) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            if _is_users(sys._getframe(1)) and (narrowing := describe(*args, **kwargs)):
                found[narrowing] += 1
            return result

        return call

    harness = Harness(Subject(packed), RunConfig(Mode.EAGER))
    with ExitStack() as stack:
        for module, name, describe in _WATCHED:
            stack.enter_context(
                patch.object(module, name, watched(getattr(module, name), describe))
            )
        with suppress(Exception):  # The comparison reports a failure.
            for args in harness.subject.sequence:
                harness.function(*args, **harness.subject.kwargs)
    return found
