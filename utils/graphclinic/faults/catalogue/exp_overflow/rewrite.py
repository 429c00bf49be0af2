from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit, Tolerance
from graphclinic.faults.editing.site import Site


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


def stable_op(site: Site) -> Iterator[Edit]:
    for node, form in _stable_forms(site):
        yield Edit(
            "Use the stable op for this formula.", {node: form}, tolerance=Tolerance.BAD_NUMBERS
        )


REWRITES = [stable_op]
