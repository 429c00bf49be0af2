import re

from graphclinic.faults import syntax
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import FailedRun


@detector(priority=60, measured=False)
def method_that_the_loaded_object_lacks(run: FailedRun, context: Context) -> Diagnostic | None:
    lacking = re.search(r"'_UserObject' object has no attribute '(\w+)'", run.failure.text)
    defined = syntax.methods(context.info.files, lacking[1]) if lacking else ()
    return next(map(run.diagnostic.at, defined), None)
