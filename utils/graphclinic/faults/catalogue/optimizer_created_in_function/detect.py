from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=50)
def optimizer_made_by_the_failing_code(error: MatchedError, context: Context) -> Diagnostic | None:
    made = error.made_on_the_stack("BaseOptimizer", context)
    return error.diagnostic.at(error.nearest(made)) if made else None
