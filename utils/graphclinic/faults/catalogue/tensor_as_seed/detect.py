from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=100)
def seed_is_a_tensor(error: MatchedError, context: Context) -> Diagnostic | None:
    place = context.line_of("tensor as seed", config=error.config)
    return error.diagnostic.at(place) if place else None
