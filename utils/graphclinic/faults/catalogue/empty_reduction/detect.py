from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.differences import DroppedCheck


@detector(priority=50)
def check_for_an_empty_axis(check: DroppedCheck) -> bool:
    return check.says(r"Reduction axis \S+ is empty")
