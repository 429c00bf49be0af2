import re

from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=0, measured=False)
def layer_that_was_never_built(error: MatchedError, context: Context) -> Diagnostic | None:
    unbuilt = re.search(r"object <(\w+) name=([^\s,]+),? built=False", error.failure.text)
    made = context.api_calls(unbuilt[1]) if unbuilt else []
    own = [call for call in made if call.place.function in ("__init__", "build")]
    named = [call for call in own if unbuilt and call.subject == unbuilt[2]]
    return error.diagnostic.at((named or own)[0].place) if own else None
