"""From a TensorFlow function to StableHLO."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphclinic.engine.harness import Harness
from graphclinic.engine.modes import RunConfig
from graphclinic.engine.observations import Failure
from graphclinic.engine.probes import failure_of
from graphclinic.engine.subject import Subject
from graphclinic.errors import ClinicError
from graphclinic.ops.devices import tracing_for_tpu
from graphclinic.tfcompat import functions, hooks
from graphclinic.tpu.module import Module
from graphclinic.tpu.stablehlo_repairs import mended

_ELEMENT_TYPES = {
    "bool": "i1",
    "bfloat16": "bf16",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
}
# A tensor that sets a shape is a size, or a few sizes for each axis.
_MOST_SIZES = 32


def name_of(fn: Any) -> str:
    return getattr(fn, "__name__", type(fn).__name__)


def stablehlo_type(value: Any) -> str:
    """How StableHLO writes the type of a tensor, variable or spec."""
    dtype = tf.as_dtype(value.dtype).name
    element = _ELEMENT_TYPES.get(dtype) or dtype.replace("float", "f").replace("int", "i")
    return "x".join([*map(str, value.shape), element])


def stablehlo(function_name: str, inputs: Sequence[Any], captures: Sequence[Any] = ()) -> str:
    return mended(functions.compiler_ir(function_name, inputs, captures))


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | tf.Tensor | tf.TensorSpec)


def _leaf_names(fn: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    known = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    names = []
    for position, arg in enumerate(args):
        name = known[position] if position < len(known) else f"argument {position}"
        count = len(tf.nest.flatten(arg))
        names += [f"{name}[{leaf}]" for leaf in range(count)] if tf.nest.is_nested(arg) else [name]
    return names


def _lower(fn: Callable[..., Any], args: Sequence[Any], inputs: dict[int, Any]) -> Module:
    """The leaves of `args` at the positions in `inputs` become parameters."""
    leaves = tf.nest.flatten(args)

    def flat(*tensors: Any) -> Any:
        given = dict(zip(inputs, tensors, strict=True))
        filled = [
            given[position] if position in given else tf.constant(leaf) if _is_input(leaf) else leaf
            for position, leaf in enumerate(leaves)
        ]
        return converted(*tf.nest.pack_sequence_as(args, filled))

    converted = hooks.with_autograph(fn)
    compiled = tf.function(flat, jit_compile=True, autograph=False)
    with tracing_for_tpu():
        concrete = compiled.get_concrete_function(*inputs.values())
    text = stablehlo(concrete.name, list(inputs.values()), concrete.captured_inputs)

    names = _leaf_names(fn, args)
    candidates = [(names[position], value) for position, value in inputs.items()]
    variables = {id(variable.handle): variable for variable in concrete.variables}
    for capture in concrete.captured_inputs:
        variable = variables.get(id(capture))
        if variable is not None:
            candidates.append((variable.name.removesuffix(":0"), variable))
        elif capture.dtype != tf.resource:
            candidates.append(("captured tensor", capture))
    # A tensor that sets a shape is compiled in, and has no parameter.
    remaining = iter(candidates)
    labels = [
        next((name for name, value in remaining if stablehlo_type(value) == wanted), "argument")
        for wanted in Module("", text).parameter_types()
    ]
    return Module(name_of(fn), text, tuple(labels))


def lower(fn: Callable[..., Any], *args: Any) -> Module:
    """Trace `fn` as `jit_compile=True` would, without running it. Raises TensorFlow's errors."""
    if not callable(fn):
        raise ClinicError(f"Expected a function to compile, not {type(fn).__name__}.")
    inputs = {
        position: leaf if isinstance(leaf, tf.TensorSpec) else tf.convert_to_tensor(leaf)
        for position, leaf in enumerate(tf.nest.flatten(args))
        if _is_input(leaf)
    }
    specs = [each for each in inputs.values() if isinstance(each, tf.TensorSpec)]
    for spec in specs:
        if not spec.shape.is_fully_defined():
            raise ClinicError(
                f"A TPU program is compiled for exact shapes, and {spec.shape} has an unknown "
                "size. Give every size, the batch size too."
            )
    if not specs:
        return _lower(fn, args, inputs)

    # TensorFlow takes all specs or all values, so values that may set a shape are compiled in.
    as_specs = {at: tf.TensorSpec(each.shape, each.dtype) for at, each in inputs.items()}
    sizes = [
        at
        for at, each in inputs.items()
        if isinstance(each, tf.Tensor)
        and each.dtype.is_integer
        and each.shape.num_elements() <= _MOST_SIZES
    ]
    return _lower(fn, args, {at: spec for at, spec in as_specs.items() if at not in sizes})


def batch_size(packed: bytes) -> int | None:
    """The worker's task: the first axis of the first argument that has one."""
    leaves = tf.nest.flatten(Subject(packed).calls[0])
    return next((t.shape[0] for t in leaves if isinstance(t, tf.Tensor) and t.shape.rank), None)


def _with_batch(args: Sequence[Any], old: int, new: int) -> Any:
    def resized(leaf: Any) -> Any:
        if isinstance(leaf, tf.Tensor) and leaf.shape.rank and leaf.shape[0] == old:
            return tf.TensorSpec([new, *leaf.shape[1:]], leaf.dtype)
        return leaf

    return tf.nest.map_structure(resized, args)


def lower_subject(
    packed: bytes, config: RunConfig, batches: tuple[int, int] | None = None
) -> Module | Failure:
    """The worker's task for the TPU column. `batches` is the size that it has, and another."""
    subject = Subject(packed)
    harness = Harness(subject, config)
    call = functools.partial(harness.function.python_function, **subject.kwargs)
    try:
        args = subject.calls[0]
        return lower(call, *(_with_batch(args, *batches) if batches else args))
    except Exception as error:
        return failure_of(error, harness)
