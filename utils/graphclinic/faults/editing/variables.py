"""Variables: where they are made, how they change, and Python state that should be one."""

import libcst as cst

from graphclinic.faults.editing.site import Site

ASSIGNS = {cst.AddAssign: "assign_add", cst.SubtractAssign: "assign_sub"}


def assigning(site: Site, statement: cst.AugAssign) -> str:
    target = site.code(statement.target)
    if method := ASSIGNS.get(type(statement.operator)):
        return f"{target}.{method}({site.code(statement.value)})"
    operator = site.code(statement.operator).strip()[:-1]
    return f"{target}.assign({target} {operator} {site.operand(statement.value)})"
