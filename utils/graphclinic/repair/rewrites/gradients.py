"""Gradients that are NaN or missing, and values that overflow."""

from collections.abc import Iterator

import libcst as cst

from graphclinic.repair.proof.leeway import Leeway
from graphclinic.repair.rewrites.site import Site, is_number, is_path, method_call, within
from graphclinic.repair.rewrites.table import Edit, rewrites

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


@rewrites("where-hides-nan")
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
        summary = "Give the branch that is not taken a harmless input."
        for chosen in [list(safe), *([each] for each in safe if len(safe) > 1)] if safe else ():
            yield Edit(summary, {each: safe[each] for each in chosen}, leeway=Leeway.BAD_NUMBERS)


def _radicands(site: Site) -> Iterator[tuple[cst.CSTNode, str, str]]:
    """The node to replace, what is under its root, and its new form with a gap for that."""
    tf = site.tf
    for call in site.calls("tf.sqrt"):
        for each in site.arguments(call, "x").values():
            yield each, site.code(each), "{}"
    for power in site.here(cst.BinaryOperation):
        if isinstance(power.operator, cst.Power) and site.code(power.right) in ("0.5", ".5"):
            yield power.left, site.code(power.left), "{}"
    for call in site.calls("tf.norm", "tf.linalg.norm", "tf.reduce_std"):
        if call.args and all(
            a.keyword and a.keyword.value in ("axis", "keepdims") for a in call.args[1:]
        ):
            first = call.args[0].value
            if site.called(call) == "tf.reduce_std":
                edits = {call.func: f"{tf}.math.reduce_variance"}
            else:
                edits = {call.func: f"{tf}.reduce_sum", first: f"{tf}.square({site.code(first)})"}
            yield call, site.edited(call, edits), f"{tf}.sqrt({{}})"


@rewrites("sqrt-at-zero")
def stop_gradient_at_zero(site: Site) -> Iterator[Edit]:
    """A floor such as 1e-12 would move the value. This keeps it to the last bit."""
    for node, radicand, form in _radicands(site):
        name, before = radicand, {}
        if not (is_path(node) and form == "{}"):
            if not (line := site.own_line(node)):
                continue
            name = site.fresh("squared")
            before = {line: f"{name} = {f'({radicand})' if chr(10) in radicand else radicand}"}
        tf = site.tf
        guarded = f"{tf}.where({name} == 0, {tf}.stop_gradient({name}), {name})"
        summary = "Pass no gradient where the root is taken of exactly zero. The value stays."
        yield Edit(summary, {node: form.format(guarded)}, before, leeway=Leeway.BAD_NUMBERS)


def _argument(site: Site, node: cst.CSTNode, name: str) -> cst.BaseExpression | None:
    is_it = isinstance(node, cst.Call) and site.called(node) == name and node.args
    return node.args[0].value if is_it else None  # type: ignore[attr-defined]


def _exponent_beside_one(site: Site, node: cst.CSTNode | None) -> cst.BaseExpression | None:
    """The `x` of `1 + exp(x)`."""
    if isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.Add):
        for one, other in ((node.left, node.right), (node.right, node.left)):
            if site.code(one) in ("1", "1.", "1.0"):
                return _argument(site, other, "tf.exp")
    return None


def _stable_forms(site: Site) -> Iterator[tuple[cst.CSTNode, str]]:
    tf = site.tf
    for call in (each for each in site.calls("tf.log", "tf.log1p") if each.args):
        inner = call.args[0].value
        if site.called(call) == "tf.log1p":
            exponent = _argument(site, inner, "tf.exp")
        else:
            exponent = _exponent_beside_one(site, inner)
        terms = _argument(site, inner, "tf.reduce_sum")
        if exponent:
            yield call, f"{tf}.nn.softplus({site.code(exponent)})"
        elif (
            isinstance(inner, cst.Call) and terms and (exponent := _argument(site, terms, "tf.exp"))
        ):
            edits = {inner.func: f"{tf}.reduce_logsumexp", terms: site.code(exponent)}
            yield call, site.edited(inner, edits)
    for each in site.here(cst.BinaryOperation):
        exponent = _exponent_beside_one(site, each.right)
        if (
            isinstance(each.operator, cst.Divide)
            and site.code(each.left) in ("1", "1.", "1.0")
            and exponent
        ):
            negated = site.code(exponent)[0] == "-" and isinstance(exponent, cst.UnaryOperation)
            logit = site.code(exponent.expression) if negated else f"-{site.operand(exponent)}"  # type: ignore[attr-defined]
            yield each, f"{tf}.sigmoid({logit})"


@rewrites("exp-overflow")
def stable_op(site: Site) -> Iterator[Edit]:
    for node, form in _stable_forms(site):
        yield Edit("Use the stable op for this formula.", {node: form}, leeway=Leeway.BAD_NUMBERS)


@rewrites("indexed-slices-arithmetic")
def dense_gradient(site: Site) -> Iterator[Edit]:
    summary = "Make the gradient dense before the arithmetic."
    used = {each.value for each in site.here(cst.Name)}
    for each in site.nearby(cst.Assign):
        if method_call(each.value, ["gradient"]) and site.target(each) in used:
            dense = f"{site.tf}.convert_to_tensor({site.code(each.value)})"
            sources = each.value.args[1:2]  # type: ignore[attr-defined]
            if not any(
                isinstance(s.value, cst.List) or "variables" in site.code(s) for s in sources
            ):
                yield Edit(summary, {each.value: dense})
    operands = [side for each in site.here(cst.BinaryOperation) for side in (each.right, each.left)]
    for side in operands:
        if isinstance(side, cst.Name | cst.Subscript) and site.code(side).startswith(("g", "d")):
            yield Edit(summary, {side: f"{site.tf}.convert_to_tensor({site.code(side)})"})
