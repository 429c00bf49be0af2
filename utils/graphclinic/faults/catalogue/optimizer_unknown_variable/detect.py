from graphclinic.faults import syntax
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=0, measured=False)
def optimizer_given_to_compile(error: MatchedError, context: Context) -> Diagnostic | None:
    """Keras's own step has no line of the user's, and uses the optimizer from `compile`."""
    place = error.failure.place or context.info.entry
    if place and any(syntax.mentions(place, name) for name in ("fit", "train_on_batch")):
        return error.diagnostic.at(context.line_of("model.compile"))
    return None
