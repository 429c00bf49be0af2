from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.numbers import ROOTS, BadNumber


@detector(priority=70)
def operand_outside_the_domain(bad: BadNumber) -> bool:
    if bad.op.type in ROOTS and bad.operand.dtype.kind == "f":
        return bool((bad.operand < 0).any()) and bad.op.outputs[0].has_nan
    return bad.op.type in ("Acos", "Asin", "Acosh", "Atanh")
