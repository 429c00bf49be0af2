"""The first op that makes a NaN or an infinity, forwards or backwards."""

import numpy as np

from graphclinic.engine.observations import BackwardStep, Op, Tensor, Trace
from graphclinic.engine.values import Label
from graphclinic.faults.rules import Context, Diagnostic, first_cause
from graphclinic.faults.symptoms.numbers import BadBatch, BadNumber
from graphclinic.messages import Message


def _trains(trace: Trace) -> bool:
    return any(each.own and each.is_variable for each in trace.derivatives)


def _from_the_batch(seen: Message, trace: Trace, context: Context) -> Diagnostic | None:
    if not (_trains(trace) and any(each.has_nan for each in trace.arguments)):
        return None
    passing = (op for op in trace.ops if op.tapes and any(each.has_nan for each in op.outputs))
    place = next((op.place for op in passing), None)
    return first_cause(BadBatch(Diagnostic(place, (seen,))), context)


def _passed_on(op: Op) -> list[Tensor]:
    """The inputs that are not finite, but for a branch that is not selected where it matters."""
    if op.type == "SelectV2" and all(tensor.is_whole for tensor in op.inputs):
        chosen = op.inputs[0].values
        branches = zip(op.inputs[1:], (chosen, ~chosen), strict=True)
        return [
            t for t, mask in branches if not t.is_finite and (mask & ~np.isfinite(t.values)).any()
        ]
    return [tensor for tensor in op.inputs if not tensor.is_finite]


def _origin(tensor: Tensor, trace: Trace) -> tuple[Op | None, Op | None]:
    """The op that made it from finite inputs, and the first that turned an infinity to NaN.

    It is followed back through the variables that it was kept in. `tensor` may be one's handle.
    """
    turned, wanted = None, [tensor]
    for op in reversed(trace.ops):
        written = op.writes and op.inputs[0] in wanted
        if not (written or wanted[0] in op.outputs):
            continue
        if op.type in ("ReadVariableOp", "ResourceGather"):
            wanted = [each for each in op.inputs if each.dtype == "resource"]
            continue
        if not (bad := _passed_on(op)):
            if written and op.type != "AssignVariableOp" and _spoiled_earlier(op, trace):
                continue
            return op, turned
        if wanted[0].has_nan and not any(each.has_nan for each in bad):
            turned = op
        made = {output for each in trace.ops for output in each.outputs} if bad[1:] else set()
        wanted = [max(bad, key=lambda each: (each.has_nan, each in made))]
    return None, turned


def _spoiled_earlier(write: Op, trace: Trace) -> bool:
    earlier = (op for op in trace.ops[: trace.ops.index(write)] if op.writes)
    return any(op.inputs[0] is write.inputs[0] and _passed_on(op) for op in earlier)


def _backward_origin(trace: Trace) -> BackwardStep | None:
    origins: list[BackwardStep] = []
    for step in trace.steps:
        arrives_finite = all(tensor.is_finite for tensor in step.incoming)
        leaves_finite = all(tensor.is_finite for tensor in step.outgoing)
        if arrives_finite and not leaves_finite:
            origins.append(step)
        elif leaves_finite and not arrives_finite and origins and step.outgoing:
            origins.pop()  # selected away, as by the tf.maximum before a root
    return origins[0] if origins else None


def _unwanted(step: BackwardStep) -> bool:
    """Whether the gradient goes bad only where nothing downstream uses the value."""
    incoming = step.incoming[0]
    return all(
        not incoming.values[~np.isfinite(each.values)].any()
        if each.is_whole and each.shape == incoming.values.shape
        else (incoming.values == 0).any()
        for each in step.outgoing
        if not each.is_finite
    )


def _as_computed(result: Tensor, trace: Trace) -> Tensor:
    """The tensor that a result was read from, if it went through Python, as some Keras logs do."""
    made = [each for op in reversed(trace.ops) for each in op.outputs if each.is_float]
    if result in trace.arguments or result in made or not result.is_float:
        return result
    same = (each for each in made if np.array_equal(each.values, result.values, equal_nan=True))
    return next((each for each in same if any(_origin(each, trace))), result)


def bad_value(label: Label, has_nan: bool, trace: Trace, context: Context) -> Diagnostic | None:
    """Nothing is returned for an infinity that was put there on purpose, as a mask is."""
    seen = Message("holds_bad_number", label=label, has_nan=has_nan)
    op, turned = _origin(_as_computed(trace.tensors[label], trace), trace)
    if op and op.backward and (found := bad_gradient(label, trace, context)):
        return found
    if op and op.type != "Fill":
        return first_cause(BadNumber(op, seen, trains=_trains(trace)), context)
    if turned:
        return first_cause(BadNumber(turned, seen, from_mask=True), context)
    if not has_nan:
        return None
    if found := _from_the_batch(seen, trace, context):
        return found
    found = Diagnostic(None, (seen,))
    return found.noting("made_by_no_op") if trace.complete else found


def bad_gradient(label: Label, trace: Trace, context: Context) -> Diagnostic | None:
    seen = Message("not_finite", label=label)
    if (step := _backward_origin(trace)) is None:
        return None
    op, backward = step.op, True
    for tensor in [*op.inputs, *op.outputs]:
        if not tensor.is_finite:  # the value went bad first, and was then hidden
            forward, _ = _origin(tensor, trace)
            if forward is None:
                in_batch = _from_the_batch(seen, trace, context)
                return in_batch or first_cause(BadNumber(op, seen, from_mask=True), context)
            op, backward = forward, False
            break
    later = trace.ops[trace.ops.index(op) :] if op in trace.ops else []
    selects = any(each.type in ("Select", "SelectV2") and not each.backward for each in later)
    hidden = selects and _unwanted(step)
    return first_cause(
        BadNumber(op, seen, backward, selected_away=hidden, trains=_trains(trace)), context
    )
