from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.gradients import Cut


@detector(priority=40)
def path_ends_at_booleans(cut: Cut) -> bool:
    return bool(cut.op.outputs) and cut.op.outputs[0].dtype == "bool"
