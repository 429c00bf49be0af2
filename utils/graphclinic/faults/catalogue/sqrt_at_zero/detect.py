from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.numbers import ROOTS, BadNumber


@detector(priority=60)
def bad_gradient_of_a_root(bad: BadNumber) -> bool:
    return bad.op.type in ROOTS and bad.backward
