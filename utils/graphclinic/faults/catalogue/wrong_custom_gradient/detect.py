from graphclinic.faults import syntax
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import BackwardPass


@detector(priority=20)
def finite_differences_disagree(call: BackwardPass) -> Diagnostic | None:
    for event in call.contradicted_slopes:
        claimed, measured = event.numbers
        place = event.place and syntax.start_of_statement(event.place)
        return Diagnostic.of(place, "slopes", claimed=claimed, measured=measured)
    return None
