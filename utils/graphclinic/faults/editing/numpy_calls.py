"""NumPy on tensors."""

import libcst as cst

from graphclinic.faults.editing.site import Site, is_number, method_call, names_in, within

_SAME_NAME = "abs sin cos tan tanh exp sqrt square sign floor maximum minimum where stack reshape"
FUNCTIONS = {name: name for name in _SAME_NAME.split()}
FUNCTIONS |= {name: name for name in ("transpose", "expand_dims", "matmul", "einsum", "tile")}
FUNCTIONS |= {name: name for name in ("zeros_like", "ones_like", "zeros", "ones", "squeeze")}
FUNCTIONS |= {name: f"math.{name}" for name in ("log", "log1p", "expm1", "ceil")}
REDUCTIONS = {name: f"reduce_{name}" for name in ("max", "min", "any", "all")}
# NumPy computes these in a wider type if it is given integers or booleans. `tf.reduce_sum` and its
# relatives keep the type, so they overflow or round down. The source does not show the dtype, and
# callers may differ in it, so the rewrite uses the functions that follow NumPy for every dtype.
_WIDENING = ("sum", "prod", "mean", "std", "var", "cumsum")
REDUCTIONS |= {name: f"experimental.numpy.{name}" for name in _WIDENING}
FUNCTIONS |= REDUCTIONS | {
    "power": "pow",
    "clip": "clip_by_value",
    "concatenate": "concat",
    "array": "convert_to_tensor",
    "asarray": "convert_to_tensor",
    "linalg.norm": "norm",
    "arctan2": "atan2",
    "isnan": "math.is_nan",
}
# Without an axis NumPy flattens, where TensorFlow takes the first axis.
NEED_AN_AXIS = {"argmax": "argmax", "argmin": "argmin"}
_KEYWORDS = {"axis", "keepdims"}
KEEPS_NUMPY = "Use TensorFlow for a tensor, and keep NumPy for the callers that pass an array."


def keywords_fit(call: cst.Call) -> bool:
    return all(not a.star and (not a.keyword or a.keyword.value in _KEYWORDS) for a in call.args)


def _has_axis(call: cst.Call, position: int) -> bool:
    return len(call.args) > position or any(a.keyword for a in call.args)


def _twin(site: Site, call: cst.Call) -> str | None:
    name = site.called(call)
    if not (name.startswith("numpy.") and keywords_fit(call)):
        return None
    table = FUNCTIONS | (NEED_AN_AXIS if _has_axis(call, 1) else {})
    of_numbers = all(is_number(each.value) for each in call.args)
    found = None if of_numbers else table.get(name.removeprefix("numpy."))
    return found and f"{site.tf}.{found}"


def widened_first(site: Site, call: cst.Call) -> str | None:
    """Another form of `cumsum`, for the booleans and unsigned integers that its twin mishandles."""
    values = [each.value for each in call.args]
    if site.called(call) == "numpy.cumsum" and values:
        tensor, rest = values[0], call.args[1:]
    elif (owner := method_call(call, ["cumsum"])) and not site.dotted(call.func):
        tensor, rest = owner, call.args
    else:
        return None
    if len(rest) > 1 or not keywords_fit(call):
        return None
    tf, code = site.tf, site.code(tensor)
    wide = f"{tf}.cast({code}, {tf}.experimental.numpy.sum({code}).dtype)"
    if not rest:
        return f"{tf}.cumsum({tf}.reshape({wide}, [-1]))"
    return f"{tf}.cumsum({wide}, axis={site.code(rest[0].value)})"


def _numpy_reads(site: Site) -> dict[cst.Call, cst.BaseExpression]:
    """Each `x.numpy()` with its `x`, unless the number is only for show."""
    reads = {}
    for call in site.here(cst.Call):
        outer = [site.called(each) for each in site.ancestors(call)]
        is_shown = "print" in outer or "str" in outer or site.around(call, cst.FormattedString)
        is_kept = any(method_call(each, ["append", "format"]) for each in site.ancestors(call))
        if (tensor := method_call(call, ["numpy"])) and not (is_shown or is_kept):
            reads[call] = tensor
    return reads


def callers(site: Site) -> list[cst.Call]:
    """The calls of the function in its own file."""
    name = site.function.name.value if site.function else None
    return [c for c in within(site.module, cst.Call) if site.code(c.func).split(".")[-1] == name]


def is_returned_to_others(site: Site) -> bool:
    """A caller that is never run here may count on getting NumPy's type."""
    calls = callers(site) if site.here(cst.Return) else []
    return len(calls) > 1 or any(isinstance(site.parent(each), cst.Attribute) for each in calls)


def ops_for_numpy(site: Site) -> dict[cst.CSTNode, str]:
    twins = {call.func: _twin(site, call) for call in site.here(cst.Call)}
    found: dict[cst.CSTNode, str] = {func: twin for func, twin in twins.items() if twin}
    return found | {call: site.operand(tensor) for call, tensor in _numpy_reads(site).items()}


def outermost(site: Site, ops: dict[cst.CSTNode, str]) -> dict[cst.Call, str]:
    """The new code of each changed call that is not inside another one."""
    calls = [each if isinstance(each, cst.Call) else site.parent(each) for each in ops]
    return {
        call: site.edited(call, ops)
        for call in calls
        if not any(each in calls for each in site.ancestors(site.parent(call)))
    }


def for_tensors_only(site: Site, forms: dict[cst.Call, str]) -> dict[cst.Call, str]:
    """The same forms, with the NumPy call kept for callers that pass arrays.

    Those callers then get exactly what they got before. The result is empty if the calls do not
    depend on one local value that can be tested.
    """
    decorators = site.function.decorators if site.function else ()
    called = (getattr(each.decorator, "func", each.decorator) for each in decorators)
    if not site.function or "tensorflow.function" in map(site.dotted, called):
        return {}
    found = {}
    for call, form in forms.items():
        inner = [site.called(each) for each in within(call, cst.Call)]
        names = (each.value for each in names_in(call))
        local = [name for name in names if name in site.local_names() - {"self"}]
        if not local or not all(each.startswith("numpy.") for each in inner):
            return {}
        choice = f"{form} if {site.tf}.is_tensor({local[0]}) else {site.code(call)}"
        is_alone = isinstance(site.parent(call), cst.Assign | cst.Return | cst.Arg)
        found[call] = choice if is_alone else f"({choice})"
    return found
