import ast
from itertools import chain
from typing import Any

from graphclinic.faults import syntax
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError
from graphclinic.record.watchers.callbacks import VariableBecameTensor


def _rebinds(node: Any) -> bool:
    """As `x += 1` and `x = x.assign(y)` do."""
    if isinstance(node, ast.AugAssign):
        return True
    target = ast.unparse(node.targets[0])
    return any(ast.unparse(each) == target for each in syntax.within(node.value, ast.expr))


@detector(priority=50, measured=False)
def name_bound_anew_in_the_function(error: MatchedError) -> bool:
    functions = (syntax.enclosing(place, ast.FunctionDef) for place in error.stack)
    assignments = (syntax.within(each, ast.Assign | ast.AugAssign) for each in functions)
    return any(map(_rebinds, chain.from_iterable(assignments)))


@detector(priority=10)
def callback_attribute_bound_anew(event: VariableBecameTensor) -> Diagnostic | None:
    owner = syntax.enclosing(event.method, ast.ClassDef)
    for node in filter(_rebinds, syntax.within(owner, ast.Assign | ast.AugAssign)):
        place = syntax.place_of(node, event.method.file)
        if syntax.mentions(place, event.attribute, ast.Attribute):
            return Diagnostic.of(place, "rebound", name=event.attribute).about(event.attribute)
    return None
