from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.fits import XlaRequested


@detector(priority=10)
def request_for_xla_is_ignored(event: XlaRequested) -> Diagnostic | None:
    if event.is_granted:
        return None
    return Diagnostic.of(event.place, "turned_off", layers=event.unsupported[:3])
