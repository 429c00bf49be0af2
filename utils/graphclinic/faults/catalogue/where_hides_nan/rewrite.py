from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit, Tolerance
from graphclinic.faults.editing.site import Site, is_number, within

_RISKY = ("log", "log1p", "sqrt", "rsqrt", "pow", "exp", "expm1", "acos", "asin", "reciprocal")
_DIVISIONS = ("tf.divide", "tf.truediv")


def _risky_inputs(site: Site, branch: cst.BaseExpression) -> list[cst.BaseExpression]:
    """The innermost of them, since what is made of a safe input is safe."""
    found = []
    for call in within(branch, cst.Call):
        if site.called(call).removeprefix("tf.") in _RISKY and call.args:
            found.append(call.args[0].value)
        elif site.called(call) in _DIVISIONS and call.args[1:]:
            found.append(call.args[1].value)
    for each in within(branch, cst.BinaryOperation):
        if isinstance(each.operator, cst.Divide | cst.Power):
            found.append(each.right if isinstance(each.operator, cst.Divide) else each.left)
    found = [each for each in found if not is_number(each)]
    return [e for e in found if not any(o is not e and e in site.ancestors(o) for o in found)]


def _draws(site: Site, node: cst.CSTNode) -> bool:
    return any("random" in site.called(each) for each in within(node, cst.Call))


def double_where(site: Site) -> Iterator[Edit]:
    tf = site.tf
    for where in site.calls("tf.where", nearby=True):
        given = site.arguments(where, "condition", "x", "y")
        if len(given) < 3 or _draws(site, given["condition"]):
            continue
        test, safe = site.code(given["condition"]), {}
        for side in ("x", "y"):
            branch = given[side]
            earlier = site.assignments(site.code(branch))
            if len(earlier) == 1 and len(site.uses(site.code(branch))) == 2:
                branch = earlier[0].value
            for each in _risky_inputs(site, branch):
                sides = [site.code(each), f"{tf}.ones_like({site.code(each)})"]
                safe[each] = f"{tf}.where({test}, {', '.join(sides[:: 1 if side == 'x' else -1])})"
        summary = "Give the branch that is not taken a safe input."
        for chosen in [list(safe), *([each] for each in safe if len(safe) > 1)] if safe else ():
            yield Edit(
                summary, {each: safe[each] for each in chosen}, tolerance=Tolerance.BAD_NUMBERS
            )


REWRITES = [double_where]
