from itertools import chain

from graphclinic.faults import syntax
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=0, measured=False)
def step_of_the_users_model(error: MatchedError, context: Context) -> Diagnostic | None:
    place = error.failure.place
    if not (place and any(syntax.mentions(place, name) for name in ("fit", "evaluate"))):
        return None
    steps = (syntax.methods(context.info.files, name) for name in ("train_step", "test_step"))
    return error.diagnostic.at(next(chain.from_iterable(steps), None))
