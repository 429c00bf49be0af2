from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.errors import StalledLoop


@detector(priority=10)
def loop_that_cannot_end(loop: StalledLoop) -> Diagnostic:
    return Diagnostic.of(loop.place, "endless", error=loop.failure.brief)
