from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.numbers import BadBatch


@detector(priority=10)
def nan_in_the_batch(bad: BadBatch) -> Diagnostic:
    return bad.diagnostic.noting("in_the_batch")
