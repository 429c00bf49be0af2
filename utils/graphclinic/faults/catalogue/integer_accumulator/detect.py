import ast

from graphclinic.faults import syntax
from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=100, measured=False)
def sum_assigned_to_its_first_term(error: MatchedError) -> bool:
    match error.failure.place and syntax.enclosing(error.failure.place):
        case ast.Assign(targets=[target], value=ast.BinOp(left=left, op=ast.Add())):
            return ast.unparse(target) == ast.unparse(left)
    return False
