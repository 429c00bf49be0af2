from graphclinic.engine.observations import NUMPY_FUNCTION
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.gradients import Cut, NoGradient


@detector(priority=70)
def path_ends_at_numpy_function(cut: Cut) -> bool:
    return cut.op.type == NUMPY_FUNCTION


@detector(priority=20, measured=False)
def model_runs_inside_the_callback(lost: NoGradient) -> Diagnostic | None:
    flow = lost.flow
    if flow.reaches or not flow.derivative.own or any(d.gradient for d in flow.trace.derivatives):
        return None
    callbacks = (op for op in flow.trace.ops if op.type == NUMPY_FUNCTION)
    return next((lost.diagnostic.at(op.place) for op in callbacks), None)
