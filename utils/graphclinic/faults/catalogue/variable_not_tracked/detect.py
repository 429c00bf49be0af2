import ast

from graphclinic.errortext import Place
from graphclinic.faults import syntax
from graphclinic.faults.context import last_name
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.record.watchers.calls import VariableNeverChanged


def _assignment(attribute: str, method: Place) -> Place:
    """The line that sets the attribute, in the class of the method."""
    for node in syntax.within(syntax.enclosing(method, ast.ClassDef), ast.Attribute):
        if node.attr == attribute and isinstance(node.ctx, ast.Store):
            return syntax.place_of(node, method.file)
    return method


@detector(priority=10)
def variable_that_training_left_alone(event: VariableNeverChanged, context: Context) -> Diagnostic:
    made = (c.place for c in context.api_calls("Variable") if c.subject == event.variable_key)
    # A model that was built before we watched has no record of its variables.
    place = next(made, None) or (event.place and _assignment(last_name(event.path), event.place))
    return Diagnostic.of(place, "unchanged", path=event.path).about(event.path)
