import ast

from graphclinic.faults import syntax
from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=100, measured=False)
def computed_index_on_the_failing_line(error: MatchedError) -> bool:
    place = error.failure.place
    for each in syntax.in_statement(place, ast.Subscript) if place else ():
        is_computed = isinstance(each.slice, ast.Name | ast.BinOp)
        if is_computed and syntax.name_of(each.value) != "shape":
            return True
    return False
