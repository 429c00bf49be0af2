from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.gradients import Cut


@detector(priority=20)
def path_ends_at_an_op_without_gradient(cut: Cut) -> bool:
    return not cut.op.has_gradient
