import re

from graphclinic.faults import syntax
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=0, measured=False)
def constructor_of_the_named_layer(error: MatchedError, context: Context) -> Diagnostic | None:
    named = re.search(r"In layer '(\w+)'", error.failure.text)
    defined = syntax.methods(context.info.files, "__init__", named[1]) if named else ()
    return next(map(error.diagnostic.at, defined), None)
