import ast

from graphclinic.faults import syntax
from graphclinic.faults.entries import UNKNOWN
from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.errors import FailedInPipeline


@detector(priority=10, measured=False)
def python_rejects_a_tensor(failed: FailedInPipeline) -> bool:
    failure = failed.failure
    if failure.error_type not in ("TypeError", "ValueError", "AttributeError"):
        return False
    if failure.place and isinstance(syntax.enclosing(failure.place), ast.Raise):
        calls = syntax.within(syntax.enclosing(failure.place, ast.FunctionDef), ast.Call)
        return any(syntax.name_of(call.func) in ("isinstance", "type") for call in calls)
    return failed.diagnostic.fault == UNKNOWN and "Tensor" in failure.brief
