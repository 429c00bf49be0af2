import ast

from graphclinic.faults import syntax
from graphclinic.faults.context import last_name
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.gradients import NoGradient


@detector(priority=40, measured=False)
def variable_made_from_the_source(lost: NoGradient, context: Context) -> Diagnostic | None:
    asked = lost.flow.derivative
    if lost.flow.crossed or not (asked.own and asked.name.replace(".", "").isidentifier()):
        return None
    for call in context.api_calls("Variable"):
        given = (arg for made in syntax.in_statement(call.place, ast.Call) for arg in made.args)
        used = (node for arg in given for node in syntax.within(arg, ast.Name | ast.Attribute))
        if last_name(asked.name) in map(syntax.name_of, used):
            return lost.diagnostic.at(call.place).noting("copied")
    return None
