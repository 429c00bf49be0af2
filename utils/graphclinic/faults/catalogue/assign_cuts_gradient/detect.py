from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.gradients import Cut


@detector(priority=80)
def path_ends_at_an_assignment(cut: Cut) -> bool:
    return cut.op.writes
