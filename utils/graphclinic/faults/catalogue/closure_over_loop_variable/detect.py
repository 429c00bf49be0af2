from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.closures import ClosureChanged


@detector(priority=10)
def name_bound_anew_by_a_loop(event: ClosureChanged) -> Diagnostic | None:
    if event.had_other_values:
        return Diagnostic.of(event.place, "late", name=event.name).about(event.name)
    return None
