import re

from graphclinic.faults import syntax
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=0, measured=False)
def class_that_keras_names_last(error: MatchedError, context: Context) -> Diagnostic | None:
    text, files = error.failure.text, context.info.files
    names = ("__init__",) if "unexpected keyword" in text else ("get_config", "__init__")
    if classes := re.findall(r"when deserializing class '(\w+)'", text):
        defined = (place for name in names for place in syntax.methods(files, name, classes[-1]))
        return error.diagnostic.at(next(defined, None))
    return None
