"""In the worker: a subject's arguments and variables, read and replaced leaf by leaf."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from graphclinic.engine import state
from graphclinic.engine.subject import Subject
from graphclinic.engine.tensors import array, is_readable, leaves
from graphclinic.repair.proof.variations import Variation
from graphclinic.tfcompat.objects import plain


def named_leaves(subject: Subject, call: int = 0) -> dict[str, Any]:
    named = subject.named(subject.sequence[call], subject.kwargs)
    return {label: leaf for name, value in named.items() for label, leaf in leaves(name, value)}


def replace_leaves(subject: Subject, change: Callable[[Any], Any]) -> None:
    """Two arguments that were one object stay one."""
    made: dict[int, tuple[Any, Any]] = {}

    def once(leaf: Any) -> Any:
        if id(leaf) not in made:
            made[id(leaf)] = leaf, change(leaf)
        return made[id(leaf)][1]

    def changed(value: Any) -> Any:
        flat = tf.nest.flatten(value)
        if all([once(leaf) is leaf for leaf in flat]):  # noqa: C419 (each must be visited)
            return value  # rebuilding would cut the tie to a list that the function changes
        return tf.nest.pack_sequence_as(value, list(map(once, flat)))

    subject.calls = [tuple(map(changed, call)) for call in subject.calls]
    subject.kwargs = {name: changed(value) for name, value in subject.kwargs.items()}


def tensor_like(values: np.ndarray, like: Any) -> tf.Tensor:
    return tf.constant(np.asarray(values).astype(like.dtype.as_numpy_dtype), like.dtype)


def _dense(leaf: Any) -> Any:
    """The tensor that holds the values of a ragged or sparse tensor. Any other leaf stays."""
    if isinstance(leaf, tf.RaggedTensor):
        return leaf.flat_values
    return leaf.values if isinstance(leaf, tf.SparseTensor) else leaf


def _with_values(leaf: Any, values: tf.Tensor) -> Any:
    if isinstance(leaf, tf.RaggedTensor):
        return leaf.with_flat_values(values)
    return leaf.with_values(values) if isinstance(leaf, tf.SparseTensor) else values


def _is_integer(leaf: Any) -> bool:
    is_tensor = isinstance(_dense(leaf), tf.Tensor | tf.Variable)
    return is_tensor and (leaf.dtype.is_integer or leaf.dtype.is_bool)


def integer_inputs(subject: Subject) -> dict[str, Any]:
    """The arguments, and the variables that the user's code names, with integers or booleans."""
    named = {id(plain(value)) for _, value in state.reachable(subject)}
    variables = {k: v for k, v in state.variables(subject).items() if id(v) in named}
    return {k: v for k, v in (named_leaves(subject) | variables).items() if _is_integer(v)}


def _set_to_limit(subject: Subject, variation: Variation) -> None:
    def at_limit(leaf: Any) -> tf.Tensor:
        return tensor_like(variation.limit(array(tf.convert_to_tensor(_dense(leaf)))), leaf)

    chosen = integer_inputs(subject).get(variation.integer)
    if isinstance(chosen, tf.Variable):
        chosen.assign(at_limit(chosen))
        return
    calls = range(len(subject.calls))
    wanted = [named_leaves(subject, call).get(variation.integer) for call in calls]
    ids = {id(leaf) for leaf in wanted if _is_integer(leaf)}
    replace_leaves(subject, lambda x: _with_values(x, at_limit(x)) if id(x) in ids else x)


def _typical_entry(subject: Subject) -> float | None:
    """The middle entry of the first integer argument, or else of the first float argument."""
    tensors = [leaf for leaf in named_leaves(subject).values() if is_readable(leaf)]
    integers = [each for each in tensors if each.dtype.is_integer]
    for tensor in [*integers, *(each for each in tensors if each.dtype.is_floating)]:
        if (entries := np.sort(array(tensor), axis=None)).size:
            return float(entries[entries.size // 2])
    return None


def _vary_variables(subject: Subject, variation: Variation) -> None:
    typical = _typical_entry(subject)
    for name, variable in state.variables(subject).items():
        if name not in variation.spared and is_readable(value := tf.convert_to_tensor(variable)):
            given = array(value)
            if (other := variation.variable_values(given, typical)) is not given:
                variable.assign(tensor_like(other, value))


def vary(subject: Subject, variation: Variation) -> None:
    if variation.is_at_a_limit:
        _set_to_limit(subject, variation)
    elif variation.is_of_variables:
        _vary_variables(subject, variation)
    if variation.rows is None and (
        variation.kind == "given" or variation.is_at_a_limit or variation.is_of_variables
    ):
        return
    generator = np.random.default_rng(0)
    given = (leaf for leaf in named_leaves(subject).values() if is_readable(leaf))
    rows = next((leaf.shape[0] for leaf in given if leaf.shape.rank), None)

    def varied(leaf: Any, rows: int | None = rows) -> Any:
        if isinstance(variable := plain(leaf), tf.Variable):
            variable.assign(varied(tf.convert_to_tensor(variable), None))
        elif isinstance(leaf, tf.RaggedTensor | tf.SparseTensor):
            return _with_values(leaf, varied(_dense(leaf), None))
        elif is_readable(leaf):
            batch = variation.batch(array(leaf), rows)
            return tensor_like(variation.values(batch, generator), leaf)
        return leaf

    replace_leaves(subject, varied)


def fit_signature(subject: Subject) -> bool:
    """An eager run ignores the input_signature that the function was given."""
    specs = tf.nest.flatten(subject.options.get("input_signature") or ())
    return all(
        spec.shape.is_compatible_with(leaf.shape)
        for call in subject.calls
        for spec, leaf in zip(specs, tf.nest.flatten(call), strict=False)
        if isinstance(spec, tf.TensorSpec) and isinstance(leaf, tf.Tensor)
    )
