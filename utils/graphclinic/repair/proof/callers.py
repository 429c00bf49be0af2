"""A call that the program made, and what its caller can see beyond the numbers."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphclinic.engine.experiment import Experiment
from graphclinic.engine.subject import Request, Subject
from graphclinic.engine.tensors import leaves
from graphclinic.messages import Message
from graphclinic.tfcompat.lazy import tf


@dataclass(frozen=True)
class CopiedCall:
    name: str  # The name of the function.
    caller: str  # The line that called it.
    is_graph: bool  # It is the call of a tf.function, which may or may not run a changed line.
    experiment: Experiment


@dataclass(frozen=True)
class Effects:
    takes_tensors: bool
    other_results: frozenset[str]  # The labels of the results that are not tensors.
    changed_arguments: frozenset[str]


def _call_with_arrays(
    function: Callable[..., Any], arrays: dict[int, np.ndarray], /, *args: Any, **kwargs: Any
) -> Any:
    given = tf.nest.flatten((args, kwargs))
    converted = {index: array for index, array in arrays.items() if tf.is_tensor(given[index])}
    for index, array in converted.items():
        is_numeric = type(array) is np.ndarray and array.dtype.kind in "biufc"
        given[index] = np.array(given[index]) if is_numeric else array.copy()
    if converted:
        args, kwargs = tf.nest.pack_sequence_as((args, kwargs), given)
    return function(*args, **kwargs)


def keeping_arrays(request: Request) -> Request:
    """The same request, in which the function gets NumPy arrays where its caller passed them.

    The engine turns arrays into tensors, as a tf.function does, and the variations work on those.
    """
    given = enumerate(tf.nest.flatten((request.calls[0], request.kwargs)))
    if not (arrays := {index: leaf for index, leaf in given if isinstance(leaf, np.ndarray)}):
        return request
    function: Any = functools.partial(_call_with_arrays, request.fn, arrays)
    parameters = inspect.signature(request.fn, follow_wrapped=False).parameters.values()
    # Messages name the arguments after these.
    function.__signature__ = inspect.Signature(
        [inspect.Parameter(each.name, each.kind) for each in parameters]
    )
    return type(request)(function, request.calls, request.kwargs)


def effects(packed: bytes) -> Effects | None:
    """The worker's task. It gives None if the call raises."""
    subject = Subject(packed, keep_arrays=True)
    named = subject.named(subject.calls[0], subject.kwargs)
    seen = []  # This keeps each leaf alive, so that no other object gets its id.

    def contents(value: Any) -> list[object]:
        seen.append(flat := list(leaves("", value)))
        return [(k, id(v), v.tobytes() if isinstance(v, np.ndarray) else None) for k, v in flat]

    before = {name: contents(value) for name, value in named.items()}
    try:
        result = subject.fn(*subject.calls[0], **subject.kwargs)
    except Exception:
        return None
    return Effects(
        any(map(tf.is_tensor, tf.nest.flatten(named))),
        frozenset(k for k, leaf in leaves("the result", result) if not tf.is_tensor(leaf)),
        frozenset(name for name, value in named.items() if contents(value) != before[name]),
    )


def difference(old: Effects, new: Effects, restores_gradient: bool) -> Message | None:
    """How the caller could tell the two apart although their numbers are equal."""
    # A tensor changes the caller's own arithmetic: `float_array / int_tensor` drops fractions.
    # Only a caller that needs the gradient must get a tensor all the same.
    converted = old.other_results - new.other_results
    if converted and not (restores_gradient and old.takes_tensors):
        return Message("becomes_a_tensor", label=min(converted))
    if names := old.changed_arguments ^ new.changed_arguments:
        return Message("changes_argument", name=min(names))
    return None
