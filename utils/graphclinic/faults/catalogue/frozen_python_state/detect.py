import ast

from graphclinic.engine.observations import LEAKED
from graphclinic.faults import syntax
from graphclinic.faults.context import last_name
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.differences import GraphDiffers, changing_state
from graphclinic.faults.symptoms.traces import StaleTrace


@detector(priority=30)
def state_that_the_function_changes(runs: GraphDiffers, context: Context) -> Diagnostic | None:
    used_at = runs.frozen_at.place if runs.frozen_at else None
    for path in changing_state(runs.eager):
        if runs.graph.calls[-1].python_state.get(path) != LEAKED or used_at:
            found = runs.seen.at(context.line_that_changes(path) or used_at)
            return found.noting("changes", path=path).about(path)
    return runs.seen.at(used_at) if used_at else None


@detector(priority=10)
def state_that_the_program_changes(stale: StaleTrace, context: Context) -> Diagnostic:
    """The op that differs may be a library's, far from the line that reads the value."""
    path, place = stale.changed[0], stale.diagnostic.place
    name = last_name(path)
    # An attribute is not the argument or the local variable of the same name.
    kind = ast.Attribute if path.endswith(f".{name}") else ast.expr
    readers = [line for line in context.effects.visits if syntax.mentions(line, name, kind)]
    is_near = place and any(line.function == place.function for line in readers)
    return stale.diagnostic.at(None if is_near else next(iter(readers), None)).about(path)
