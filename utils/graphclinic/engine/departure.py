"""The first op whose output differs: XLA against the graph, or the graph against eager."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from graphclinic.engine import draws
from graphclinic.engine.comparison import RELATIVE, difference, scale
from graphclinic.engine.harness import Harness
from graphclinic.engine.modes import Mode, RunConfig
from graphclinic.engine.observations import LOOPS, GraphOp
from graphclinic.engine.subject import Subject
from graphclinic.engine.tensors import is_readable, read
from graphclinic.errortext import running_place

# Keys are laid out differently under XLA by design, and reads repeat in no fixed order.
_NOT_COMPARED = ("StatelessRandomGetKeyCounter", "StatelessRandomGetAlg", "ReadVariableOp")

_Outputs = dict[tuple[Any, ...], tuple[GraphOp, list[Any]]]


def _keyed(pairs: Iterable[tuple[GraphOp, list[Any]]]) -> _Outputs:
    """Runs share no op names, but do share each line's nth op of a type."""
    seen: Counter[tuple[Any, ...]] = Counter()
    keyed = {}
    for op, outputs in pairs:
        key = (op.place, op.type, op.backward)
        seen[key] += 1
        keyed[(*key, seen[key])] = (op, outputs)
    return keyed


def _comparable(outputs: Iterable[Any]) -> list[Any]:
    return [tensor for tensor in outputs if is_readable(tensor) and tensor.dtype != tf.string]


def _outputs(packed: bytes, config: RunConfig, call: int) -> _Outputs:
    subject = Subject(packed)
    harness = Harness(subject, config)
    listed: list[GraphOp] = []
    outputs: list[list[Any]] = []

    def note(kind: str, _: Any, results: list[Any], graph: Any) -> None:
        listed.append(GraphOp(kind, "", running_place()))
        outputs.append(_comparable(results))

    def every_output() -> list[list[Any]]:
        top = {op.name: op for op in reversed(harness.ops()) if op.root == op.name}
        listed[:] = [op for op in reversed(top.values()) if op.place or op.layer]
        listed[:] = [op for op in listed if op.type not in _NOT_COMPARED]
        find = harness.graph.get_operation_by_name
        # A loop's first two outputs are its own counter and bound.
        return [_comparable(find(op.name).outputs[2 * (op.type in LOOPS) :]) for op in listed]

    if config.mode is Mode.EAGER:
        harness.on_op = note
    else:
        harness.also_return = every_output
    for args in subject.sequence[: call + 1]:
        if config.mode is Mode.EAGER:
            del listed[:], outputs[:]
        returned = harness.function(*args, **subject.kwargs)[2]
    return _keyed(zip(listed, returned or outputs, strict=True))


def find(packed: bytes, config: RunConfig, call: int) -> GraphOp | None:
    try:
        earlier = Mode.GRAPH if config.mode is Mode.XLA else Mode.EAGER
        reference = _outputs(packed, config.in_mode(earlier), call)
        other = _outputs(packed, config, call)
    except Exception:  # XLA cannot return everything that it can compute
        return None
    dtypes = {tensor.dtype.name for _, outputs in other.values() for tensor in outputs}
    # First what even the narrowest type cannot explain.
    for relative in (value for name, value in RELATIVE.items() if name in {*dtypes, "float32"}):
        for key, (op, outputs) in other.items():
            pairs = zip(reference.get(key, (op, []))[1], outputs, strict=False)
            for expected, actual in () if draws.SCOPE in op.name else pairs:
                left, right = read(expected), read(actual)
                floor = relative * scale(left) / 10 if left and left.dtype in RELATIVE else 0
                if difference(left, right, relative, floor):
                    return op
    return None
