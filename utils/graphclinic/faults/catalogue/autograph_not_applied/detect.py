import ast

from graphclinic.faults import syntax
from graphclinic.faults.rules import Context, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=50)
def autograph_is_turned_off(error: MatchedError, context: Context) -> bool:
    functions = (syntax.enclosing(place, ast.FunctionDef) for place in error.stack)
    decorators = (each for function in filter(None, functions) for each in function.decorator_list)
    is_left_out = "do_not_convert" in map(syntax.name_of, decorators)
    return is_left_out or bool(error.made_with("autograph=False", context))
