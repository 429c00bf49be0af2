from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import ForwardPass


@detector(priority=30)
def one_traced_variable_given_as_two(call: ForwardPass) -> Diagnostic | None:
    events = call.trace.events_of("alias split")
    return Diagnostic.of(events[0].place, "split") if events else None
