from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.differences import DroppedCheck


@detector(priority=40)
def check_of_the_labels(check: DroppedCheck) -> bool:
    return check.says("label value of")
