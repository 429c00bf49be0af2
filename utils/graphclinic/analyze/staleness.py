"""The worker's task: would a function be traced differently now?"""

from itertools import zip_longest
from typing import Any

from graphclinic.engine import graphs
from graphclinic.engine.harness import Harness
from graphclinic.engine.modes import Mode, RunConfig
from graphclinic.engine.subject import Subject
from graphclinic.engine.tensors import is_readable, read
from graphclinic.errortext import Place
from graphclinic.tfcompat.objects import variable_key


def _traced(packed: bytes) -> tuple[list[tuple[Any, Place | None]], list[str]]:
    subject = Subject(packed)
    function = Harness(subject, RunConfig(Mode.GRAPH)).function
    trace = function.get_concrete_function(*subject.calls[0], **subject.kwargs)
    keys = {id(variable.handle): variable_key(variable) for variable in subject.variables}
    captured: dict[Any, Any] = {
        inner.op: keys.get(id(outer)) or (is_readable(outer) and read(outer).digest)  # type: ignore[union-attr]
        for outer, inner in trace.graph.captures
    }
    ops = []
    for op, _ in graphs.walk(trace.graph):
        content = op.get_attr("value").SerializeToString() if op.type == "Const" else None
        if op.op_def.is_stateful and "seed2" in op.node_def.attr:
            content = op.get_attr("seed")  # the global one
        if op in captured and captured[op] not in keys.values():
            content = captured[op]
        if "Assert" not in op.name:  # their messages quote names, which are numbered anew
            ops.append(((op.type, content), graphs.place_of(op)))
    return ops, [key for key in captured.values() if key in keys.values()]


def drift(now: bytes, as_traced: bytes) -> tuple[Place | None, bool] | None:
    """If the traces differ: the line of the first op that does, and whether all variables do."""
    (old, old_variables), (new, new_variables) = _traced(as_traced), _traced(now)
    for index, (before, after) in enumerate(zip_longest(old, new, fillvalue=(None, None))):
        if before[0] != after[0]:
            places = (place for _, place in [after, before, *new[index:]] if place)
            are_others = bool(old_variables) and set(old_variables).isdisjoint(new_variables)
            return next(places, None), are_others
    return (None, True) if old_variables != new_variables else None
