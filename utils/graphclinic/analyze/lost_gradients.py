"""Why a gradient is None or zero."""

import numpy as np

from graphclinic.engine.observations import Derivative, Op, Trace
from graphclinic.faults.rules import Context, Diagnostic, detect, first_cause
from graphclinic.faults.symptoms.gradients import Cut, Flow, NoGradient, UntapedModel, ZeroGradient


def _may_be_labels(asked: Derivative) -> bool:
    values = asked.source.values
    return not asked.is_variable and np.array_equal(values, np.round(values))


def _is_meant(flow: Flow, op: Op) -> bool:
    """Nobody asked for this gradient but us, and nobody would."""
    asked = flow.derivative
    in_library = op.place is None or (op.layer and op.layer.is_built_in and not asked.is_variable)
    if op.in_metric or in_library:
        return True
    others = [each for each in flow.trace.derivatives if each is not asked]
    makes_integers = not all(output.is_float for output in op.outputs)
    others_flow = any(each.gradient for each in others)
    # Even if no gradient flows, the cut to report is that of an input which is not labels.
    has_predictions = others_flow or not all(map(_may_be_labels, others))
    if makes_integers and _may_be_labels(asked) and has_predictions:
        return True
    is_threshold = bool(op.outputs) and op.outputs[0].dtype == "bool" and not asked.is_variable
    return others_flow and (op.type == "StopGradient" or is_threshold)


def _untaped_model(flow: Flow) -> UntapedModel | None:
    source, trace = flow.derivative.source, flow.trace
    uses = (op for op in flow.crossed if op.type != "ReadVariableOp")
    is_on_tape = any(flow.derivative.tape in op.tapes for op in uses)
    runs = (*trace.events_of("predict"), *trace.events_of("untaped call"))
    if is_on_tape or not (owners := [event for event in runs if source in event.tensors]):
        return None
    outermost = max(owners, key=lambda event: len(event.tensors))
    return UntapedModel(flow, outermost.place, by_predict=outermost.kind == "predict")


def missing_gradient(asked: Derivative, trace: Trace, context: Context) -> Diagnostic | None:
    """Nothing is returned where the None is meant, as for labels and metrics."""
    flow = Flow(asked, trace)
    lost = NoGradient(flow)
    if not (trace.complete and flow.reaches) and (untaped := _untaped_model(flow)):
        return first_cause(untaped, context)
    if not trace.complete:
        return lost.diagnostic if asked.own else None
    if found := next(detect(lost, context), None):
        return found
    if not (op := flow.ends_at):
        return lost.diagnostic if flow.reaches and (asked.own or context.info.entry) else None
    if not asked.own and _is_meant(flow, op):
        return None
    seen = Diagnostic(op.place, lost.diagnostic.observations, layer=op.layer, variable=asked.name)
    seen = seen if op.asked_at else seen.noting("path_ends", op=op.type)
    return first_cause(Cut(op, flow.off_tape(op), seen), context)


def zero_gradient(asked: Derivative, trace: Trace, context: Context) -> Diagnostic | None:
    for op in Flow(asked, trace).crossed:
        if asked.own or op.place or op.layer:
            seen = Diagnostic.of(op.place, "gradient_is_zero", label=asked.label).in_layer(op.layer)
            if found := next(detect(ZeroGradient(op, seen), context), None):
                return found
    return None


def likeliest_first(derivatives: list[Derivative]) -> list[Derivative]:
    """Weights, then predictions, then what may be labels."""
    return sorted(derivatives, key=lambda each: (not each.is_variable, _may_be_labels(each)))
