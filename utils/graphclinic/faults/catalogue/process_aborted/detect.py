from graphclinic.faults.entries import UNKNOWN
from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.errors import FailedRun


@detector(priority=20)
def crash_without_a_known_message(run: FailedRun) -> bool:
    return run.failure.kind == "crash" and run.diagnostic.fault == UNKNOWN
