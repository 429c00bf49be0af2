import re

from graphclinic.errortext import defined_at
from graphclinic.faults.context import last_name
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import FailedAfterLeak, MatchedError


@detector(priority=0, measured=False)
def tensor_that_only_a_library_meets(error: MatchedError) -> Diagnostic | None:
    """The line that made the tensor is then the one to change."""
    if any(place.function not in ("", "<module>") for place in error.failure.places):
        return None
    return error.diagnostic.at(defined_at(error.failure.text))


@detector(priority=10)
def error_after_a_leak(failed: FailedAfterLeak, context: Context) -> Diagnostic | None:
    if not re.search("ymbolic|out of scope", failed.failure.brief):
        return None
    place, name = context.line_that_changes(failed.path), last_name(failed.path)
    if not place:
        return None
    return failed.diagnostic.at(place).noting("leak", name=name).about(failed.path)
