import ast

from graphclinic.engine.observations import LEAKED
from graphclinic.errortext import Place
from graphclinic.faults import syntax
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.differences import GraphAgrees, changing_state


def _is_read_elsewhere(name: str, written_at: Place) -> bool:
    """Whether the attribute that one function sets is used in any other part of its file."""
    targets = getattr(syntax.enclosing(written_at), "targets", ())
    if not any(each.attr == name for t in targets for each in syntax.within(t, ast.Attribute)):
        return True  # It is no plain attribute, or it builds on its last value.
    own = syntax.within(syntax.enclosing(written_at, ast.FunctionDef), ast.Attribute)
    everywhere = syntax.within(syntax.module(written_at.file), ast.Attribute)
    others = (each for each in everywhere if each.attr == name and each not in own)
    return any(isinstance(each.ctx, ast.Load) for each in others)


@detector(priority=10)
def state_that_only_the_trace_changes(runs: GraphAgrees, context: Context) -> Diagnostic | None:
    eager, graph = runs.eager.calls[-1].python_state, runs.graph.calls[-1].python_state
    leaked = [path for path, value in graph.items() if value == LEAKED != eager.get(path)]
    for path in changing_state(runs.eager):
        if path not in changing_state(runs.graph) and path not in leaked:
            return Diagnostic.of(context.line_that_changes(path), "changed", path=path).about(path)
    found = []
    for path in leaked:
        place = context.line_that_changes(path)
        unread = place is not None and not _is_read_elsewhere(path.rpartition(".")[2], place)
        leak = Diagnostic.of(place, "leaked", path=path, unread=unread)
        found.append(leak.about(path).advice_if(unread))
    return min(found, key=lambda each: each.is_advice, default=None)
