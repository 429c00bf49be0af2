from collections.abc import Iterator
from typing import Any

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site, holds, is_path

_WITH_COND = "Choose the branch in the graph, with tf.cond."


def _may_be_a_guard(node: cst.BaseExpression) -> bool:
    """As `training` or `mask is not None` is, which Python must go on deciding."""
    return is_path(node) or holds(node, cst.Is, cst.IsNot)


def _condition(site: Site, test: cst.BaseExpression) -> str:
    if isinstance(test, cst.BooleanOperation) and not _may_be_a_guard(test.left):
        op = "logical_and" if isinstance(test.operator, cst.And) else "logical_or"
        return f"{site.tf}.{op}({_condition(site, test.left)}, {_condition(site, test.right)})"
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        return f"{site.tf}.logical_not({_condition(site, test.expression)})"
    return site.code(test)


def _cond(site: Site, test: cst.BaseExpression, *sides: cst.BaseExpression) -> str:
    def body(side: cst.BaseExpression) -> str:
        spans_lines = isinstance(side, cst.Tuple) or "\n" in site.code(side)
        return site.operand(side) if spans_lines else site.code(side)

    first, second = map(body, sides)
    return f"{site.tf}.cond({_condition(site, test)}, lambda: {first}, lambda: {second})"


def _sole(node: Any) -> Any:
    """The one small statement of a block or a line."""
    while isinstance(node, cst.Else | cst.BaseSuite | cst.SimpleStatementLine):
        inside: Any = [node.body] if isinstance(node, cst.Else) else node.body
        node = inside[0] if len(inside) == 1 else None
    return node


def _as_assignment(site: Site, statement: Any) -> tuple[cst.Name, cst.BaseExpression] | None:
    if isinstance(statement, cst.Assign) and site.target(statement).isidentifier():
        return cst.Name(site.target(statement)), statement.value
    return None


def branch_with_cond(site: Site) -> Iterator[Edit]:
    for each in site.here(cst.IfExp):
        yield Edit(_WITH_COND, {each: _cond(site, each.test, each.body, each.orelse)})
    branch = site.statement
    if not isinstance(branch, cst.If) or isinstance(site.parent(branch), cst.If):
        return
    taken, other = _sole(branch.body), _sole(branch.orelse)
    siblings = list(site.parent(branch).body)
    following = siblings[siblings.index(branch) + 1 :][:1] if not branch.orelse else []
    if isinstance(taken, cst.Return) and taken.value:
        other = _sole(following[0]) if following else other
        if isinstance(other, cst.Return) and other.value:
            whole = f"return {_cond(site, branch.test, taken.value, other.value)}"
            yield Edit(_WITH_COND, {branch: whole, **dict.fromkeys(following, "")})
    elif first := _as_assignment(site, taken):
        second = _as_assignment(site, other) if branch.orelse else (first[0], first[0])
        if second and second[0].value == first[0].value:
            whole = f"{first[0].value} = {_cond(site, branch.test, first[1], second[1])}"
            yield Edit(_WITH_COND, {branch: whole})


REWRITES = [branch_with_cond]
