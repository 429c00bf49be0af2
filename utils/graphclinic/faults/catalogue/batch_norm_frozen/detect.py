from graphclinic.engine.observations import Trace
from graphclinic.errortext import Place
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import EagerLoopStep, ForwardPass


def _frozen(place: Place | None, trace: Trace) -> Diagnostic:
    # If the model is told to train, then some line inside says otherwise, as in fine-tuning.
    return Diagnostic.of(place, "frozen").advice_if(bool(trace.events_of("told to train")))


@detector(priority=10)
def scale_moves_and_mean_does_not(call: ForwardPass) -> Diagnostic | None:
    names = call.trace.variable_names
    moved = {names[label] for label in call.changed}
    for label, name in names.items():
        layer, found, _ = name.rpartition("moving_mean")
        if found and name not in moved and moved & {f"{layer}gamma:0", f"{layer}beta:0"}:
            handle = call.trace.tensors[label]
            if not any(op.writes and op.inputs[0] is handle for op in call.trace.ops):
                places = (op.place for op in call.trace.ops if handle in op.inputs)
                return _frozen(next(places, None), call.trace)
    return None


@detector(priority=10)
def trained_layer_writes_nothing(step: EagerLoopStep) -> Diagnostic | None:
    trace = step.trace
    handles = {each.source for each in trace.derivatives if each.is_variable and each.gradient}
    in_norms = [op for op in trace.ops if op.layer and op.layer.kind == "BatchNormalization"]
    updated = {op.layer for op in in_norms if op.writes}
    for op in in_norms if trace.complete else ():
        if op.tapes and op.layer not in updated and not handles.isdisjoint(op.inputs):
            return _frozen(op.place, trace)
    return None
