import ast
from typing import Any

from graphclinic.engine.observations import LOOPS
from graphclinic.errortext import Place, defined_at
from graphclinic.faults import syntax
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.differences import GraphDiffers
from graphclinic.faults.symptoms.errors import MatchedError


def _line_that_appends(place: Place | None, scope: Any) -> Place | None:
    if place is None:
        return None
    for node in syntax.within(syntax.enclosing(place, scope), ast.Attribute | ast.AugAssign):
        adds_a_list = isinstance(node, ast.AugAssign) and isinstance(node.value, ast.List)
        if adds_a_list or syntax.name_of(node) in ("append", "extend", "insert"):
            return syntax.place_of(node, place.file)
    return None


@detector(priority=20, measured=False)
def append_in_a_loop_that_differs(runs: GraphDiffers) -> Diagnostic | None:
    loops = (op.place for op in runs.graph.ops if op.type in LOOPS)
    lines = (_line_that_appends(place, ast.For | ast.While) for place in loops)
    return next(map(runs.seen.at, filter(None, lines)), None)


@detector(priority=50, measured=False)
def append_near_the_lost_tensor(error: MatchedError) -> Diagnostic | None:
    places = (defined_at(error.failure.text), *error.stack)
    lines = (_line_that_appends(place, ast.FunctionDef) for place in places)
    return next(map(error.diagnostic.at, filter(None, lines)), None)
