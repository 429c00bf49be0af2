import numpy as np

from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import StepAfterTraining, is_users_root

_CANCELLED = 1e-4  # Of float32's seven digits, three are then left.


@detector(priority=10)
def difference_under_a_root_is_near_zero(step: StepAfterTraining) -> Diagnostic | None:
    made = {output: op for op in step.trace.ops if op.type == "Sub" for output in op.outputs}
    for op in step.trace.ops:
        if not (is_users_root(op) and op.tapes and op.inputs[0] in made):
            continue
        left, whole = op.inputs[0], made[op.inputs[0]].inputs[0]
        if left.dtype == "float32" and left.is_whole and whole.is_whole:
            small = left.values[left.values < _CANCELLED * np.abs(whole.values)]
            if small.size:
                return Diagnostic.of(op.place, "near_zero", count=small.size, least=small.min())
    return None
