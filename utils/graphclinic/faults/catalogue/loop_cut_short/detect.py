from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import ForwardPass


@detector(priority=40)
def loop_stopped_by_its_bound(call: ForwardPass) -> Diagnostic | None:
    for event in call.trace.events_of("loop cap"):
        limit, *sizes = event.numbers
        # A loop that has filled the array made for it was meant to stop there.
        return Diagnostic.of(event.place, "stopped", limit=limit).advice_if(limit in sizes)
    return None
