import numpy as np

from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import TrainingStep

_FLUSHED = 3e-7  # Below this, float16 has at most two bits left.


@detector(priority=20)
def tiny_gradient_enters_float16(step: TrainingStep) -> Diagnostic | None:
    if step.trace.events_of("loss scale") or not step.flows:
        return None
    for back in (each for each in step.trace.steps if each.op.type == "Cast"):
        if back.incoming and back.outgoing and back.outgoing[0].dtype == "float16":
            largest = float(np.abs(back.incoming[0].values).max(initial=0))
            if 0 < largest < _FLUSHED:
                return Diagnostic.of(step.flows[0].derivative.place, "tiny", largest=largest)
    return None
