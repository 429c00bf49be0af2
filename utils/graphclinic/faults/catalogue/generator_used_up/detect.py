from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.closures import SecondGenerator


@detector(priority=10)
def generator_that_has_ended(event: SecondGenerator) -> Diagnostic | None:
    return Diagnostic.of(event.place, "used_up") if event.has_ended else None
