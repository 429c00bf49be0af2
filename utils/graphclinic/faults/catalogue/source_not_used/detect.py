from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.gradients import NoGradient


@detector(priority=10)
def path_never_reaches_the_target(lost: NoGradient) -> Diagnostic | None:
    flow = lost.flow
    if flow.reaches or not flow.derivative.own:
        return None
    # Keras's own tape has no line, so the line whose result is dropped is named.
    dropped = next((op.place for op in reversed(flow.crossed) if op.place), None)
    return lost.diagnostic.at(flow.derivative.place or dropped)
