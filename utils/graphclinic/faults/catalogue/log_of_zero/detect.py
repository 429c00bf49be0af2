from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.numbers import BadNumber


@detector(priority=40)
def bad_logarithm(bad: BadNumber) -> bool:
    return bad.op.type in ("Log", "Log1p", "Xlogy", "LogMatrixDeterminant")
