from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.differences import DroppedCheck


@detector(priority=20)
def check_of_an_index(check: DroppedCheck) -> bool:
    words = r"is not in \[|out of bounds|does not index into|out of range|Expected (begin|size)\["
    return check.says(words)
