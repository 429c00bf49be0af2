from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.gradients import Cut


@detector(priority=60)
def path_ends_at_stop_gradient(cut: Cut) -> bool:
    return cut.op.type == "StopGradient"
