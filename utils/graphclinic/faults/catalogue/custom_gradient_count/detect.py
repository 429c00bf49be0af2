import ast

from graphclinic.errortext import Place
from graphclinic.faults import syntax
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=0, measured=False)
def function_with_a_custom_gradient(error: MatchedError, context: Context) -> Diagnostic | None:
    for place in (*error.stack, *context.effects.visits):
        for decorator in getattr(syntax.enclosing(place, ast.FunctionDef), "decorator_list", ()):
            if syntax.name_of(decorator) == "custom_gradient":
                return error.diagnostic.at(Place(place.file, decorator.lineno, place.function))
    # The tape raises long after the function has returned, and does not say which one it means.
    called = {call.place for call in context.api_calls("custom_gradient")}
    return error.diagnostic.at(called.pop()) if len(called) == 1 else None
