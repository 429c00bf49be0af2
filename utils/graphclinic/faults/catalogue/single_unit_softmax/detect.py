from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.gradients import ZeroGradient


@detector(priority=10)
def softmax_of_one_value(zero: ZeroGradient) -> bool:
    return "Softmax" in zero.op.type and zero.op.inputs[0].shape[-1:] == (1,)
