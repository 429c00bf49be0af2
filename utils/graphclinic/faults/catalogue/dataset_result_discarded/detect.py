import ast

from graphclinic.errortext import is_cell
from graphclinic.faults import syntax
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.pipelines import StageAdded


@detector(priority=10)
def call_that_is_a_whole_statement(stage: StageAdded) -> Diagnostic | None:
    statement, file = syntax.enclosing(stage.place), stage.place.file
    # A notebook shows the value of a cell's last line.
    is_shown = (is_cell(file) or ".ipynb" in file) and statement in syntax.module(file).body[-1:]
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr=stage.method))) if not is_shown:
            return Diagnostic.of(stage.place, "discarded", method=stage.method)
    return None
