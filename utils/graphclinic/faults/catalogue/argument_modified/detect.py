from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=0)
def line_that_changes_a_container(error: MatchedError, context: Context) -> Diagnostic | None:
    return next(map(error.diagnostic.at, context.effects.changes.values()), None)
