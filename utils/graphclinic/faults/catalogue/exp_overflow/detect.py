from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.numbers import BadNumber


@detector(priority=15)
def bad_exponential(bad: BadNumber) -> bool:
    return bad.op.type in ("Exp", "Expm1", "Cosh", "Sinh")
