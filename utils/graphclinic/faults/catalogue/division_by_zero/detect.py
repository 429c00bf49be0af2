from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.numbers import ROOTS, BadNumber


@detector(priority=50)
def bad_quotient(bad: BadNumber) -> bool:
    if bad.op.type in ROOTS:
        return bool((bad.operand == 0).any())
    is_empty_mean = bad.op.type == "Mean" and not bad.operand.size
    return is_empty_mean or bad.op.type in ("RealDiv", "Div", "Reciprocal", "Inv", "FloorDiv")
