from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=0, measured=False)
def line_that_returns(error: MatchedError, context: Context) -> Diagnostic | None:
    return error.diagnostic.at(context.effects.last_return)
