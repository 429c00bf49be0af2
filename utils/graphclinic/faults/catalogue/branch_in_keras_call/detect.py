from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=50, measured=False)
def error_in_a_call_method(error: MatchedError) -> bool:
    return any(place.function == "call" for place in error.stack)
