from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.differences import DroppedCheck


@detector(priority=10)
def any_other_check(check: DroppedCheck) -> bool:
    return True
