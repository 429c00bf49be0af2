import ast

from graphclinic.faults import syntax
from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=100, measured=False)
def step_unpacks_its_argument(error: MatchedError) -> bool:
    if not (place := error.failure.place):
        return False
    function = syntax.enclosing(place, ast.FunctionDef)
    match syntax.enclosing(place):
        case ast.Assign(targets=[ast.Tuple()], value=ast.Name(id=name)) if function:
            is_step = function.name in ("train_step", "test_step", "predict_step")
            return is_step and name in (each.arg for each in function.args.args)
    return False
