from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=0)
def line_that_returns_the_array(error: MatchedError, context: Context) -> Diagnostic | None:
    place = context.effects.returns.get("TensorArray")
    return error.diagnostic.at(place) if place else None
