from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.differences import DroppedCheck


@detector(priority=30)
def assertion(check: DroppedCheck) -> bool:
    return check.says("assertion failed|did not hold|Tensor had|to be true|Condition x")
