from graphclinic.faults.rules import Context, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=60)
def unknown_size_was_read(error: MatchedError, context: Context) -> bool:
    return bool(error.made_on_the_stack("unknown size", context))
