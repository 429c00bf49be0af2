from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.numbers import BadNumber


@detector(priority=90)
def infinity_from_a_constant(bad: BadNumber) -> bool:
    return bad.from_mask
