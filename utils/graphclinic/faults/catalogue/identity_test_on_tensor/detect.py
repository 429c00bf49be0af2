import ast

from graphclinic.faults import syntax
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.differences import GraphDiffers


@detector(priority=10, measured=False)
def branch_on_is_true(runs: GraphDiffers, context: Context) -> Diagnostic | None:
    for place in context.effects.visits:
        is_branch = isinstance(syntax.enclosing(place), ast.If | ast.While)
        for test in syntax.in_statement(place, ast.Compare) if is_branch else ():
            with_boolean = isinstance(getattr(test.comparators[0], "value", None), bool)
            if with_boolean and isinstance(test.ops[0], ast.Is | ast.IsNot):
                return runs.seen.at(place)
    return None
