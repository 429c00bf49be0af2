import ast
from itertools import chain

from graphclinic.faults import syntax
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=0, measured=False)
def method_saved_without_a_signature(error: MatchedError, context: Context) -> Diagnostic | None:
    """If the function was saved with a signature, it is the call that does not fit."""
    place = error.failure.place
    if not place or "Tensor" not in error.failure.brief or context.line_of("input_signature"):
        return None
    called = [syntax.name_of(call.func) for call in syntax.in_statement(place, ast.Call)]
    methods = (syntax.methods(context.info.files, str(name)) for name in (*called, "__call__"))
    return error.diagnostic.at(next(chain.from_iterable(methods), None))
