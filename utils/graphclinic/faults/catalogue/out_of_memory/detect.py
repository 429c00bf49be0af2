from graphclinic.faults.entries import UNKNOWN
from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.errors import FailedRun


@detector(priority=10)
def memory_limit_reached(run: FailedRun) -> bool:
    return run.failure.kind == "memory" and run.diagnostic.fault == UNKNOWN
