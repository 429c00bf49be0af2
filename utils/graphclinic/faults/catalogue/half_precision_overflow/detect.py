from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.numbers import BadNumber


@detector(priority=20)
def bad_number_in_float16(bad: BadNumber) -> bool:
    return any(output.dtype == "float16" for output in bad.op.outputs)
