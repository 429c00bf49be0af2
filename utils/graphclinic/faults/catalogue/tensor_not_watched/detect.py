from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.gradients import NoGradient


@detector(priority=50)
def source_is_not_watched(lost: NoGradient) -> bool:
    return lost.flow.reaches and lost.flow.derivative.own and not lost.flow.derivative.is_watched
