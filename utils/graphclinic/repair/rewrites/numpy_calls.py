"""NumPy on tensors."""

from collections.abc import Iterator

import libcst as cst

from graphclinic.repair.proof.leeway import Leeway
from graphclinic.repair.rewrites.site import Site, is_number, method_call, names_in, within
from graphclinic.repair.rewrites.table import Edit, rewrites

_SAME_NAME = "abs sin cos tan tanh exp sqrt square sign floor maximum minimum where stack reshape"
_FUNCTIONS = {name: name for name in _SAME_NAME.split()}
_FUNCTIONS |= {name: name for name in ("transpose", "expand_dims", "matmul", "einsum", "tile")}
_FUNCTIONS |= {name: name for name in ("zeros_like", "ones_like", "zeros", "ones", "squeeze")}
_FUNCTIONS |= {name: f"math.{name}" for name in ("log", "log1p", "expm1", "ceil")}
_REDUCTIONS = {name: f"reduce_{name}" for name in ("max", "min", "any", "all")}
# NumPy computes these in a wider type if it is given integers or booleans. `tf.reduce_sum` and its
# relatives keep the type, so they overflow or round down. The source does not show the dtype, and
# callers may differ in it, so the rewrite uses the functions that follow NumPy for every dtype.
_WIDENING = ("sum", "prod", "mean", "std", "var", "cumsum")
_REDUCTIONS |= {name: f"experimental.numpy.{name}" for name in _WIDENING}
_FUNCTIONS |= _REDUCTIONS | {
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
_NEED_AN_AXIS = {"argmax": "argmax", "argmin": "argmin"}
_KEYWORDS = {"axis", "keepdims"}
_NO_GRADIENT = "Stay in TensorFlow. No gradient passes here, as none passed NumPy."
_KEEPS_NUMPY = "Use TensorFlow for a tensor, and keep NumPy for the callers that pass an array."


def _keywords_fit(call: cst.Call) -> bool:
    return all(not a.star and (not a.keyword or a.keyword.value in _KEYWORDS) for a in call.args)


def _has_axis(call: cst.Call, position: int) -> bool:
    return len(call.args) > position or any(a.keyword for a in call.args)


def _twin(site: Site, call: cst.Call) -> str | None:
    name = site.called(call)
    if not (name.startswith("numpy.") and _keywords_fit(call)):
        return None
    table = _FUNCTIONS | (_NEED_AN_AXIS if _has_axis(call, 1) else {})
    of_numbers = all(is_number(each.value) for each in call.args)
    found = None if of_numbers else table.get(name.removeprefix("numpy."))
    return found and f"{site.tf}.{found}"


def _as_op(site: Site, call: cst.Call) -> str | None:
    """A call of one of an array's methods, as an op."""
    if (
        not isinstance(call.func, cst.Attribute)
        or site.dotted(call.func)
        or not _keywords_fit(call)
    ):
        return None
    tf, name, tensor = site.tf, call.func.attr.value, site.code(call.func.value)
    given = [site.code(each.with_changes(comma=cst.MaybeSentinel.DEFAULT)) for each in call.args]
    if name in ("reshape", "transpose") and given:
        is_list = given[1:] or is_number(call.args[0].value)
        given = [f"[{', '.join(given)}]"] if is_list else given
    if name in ("flatten", "ravel") and not given:
        name, given = "reshape", ["[-1]"]
    if name == "astype" and len(given) == 1:
        dtype = f"{tf}.{given[0]}64" if given[0] in ("float", "int") else given[0]
        return f"{tf}.cast({tensor}, {dtype})"
    table = _REDUCTIONS | {
        each: _FUNCTIONS[each] for each in ("reshape", "transpose", "squeeze", "clip")
    }
    table |= _NEED_AN_AXIS if given else {}
    return f"{tf}.{table[name]}({', '.join([tensor, *given])})" if name in table else None


def _widened_first(site: Site, call: cst.Call) -> str | None:
    """Another form of `cumsum`, for the booleans and unsigned integers that its twin mishandles."""
    values = [each.value for each in call.args]
    if site.called(call) == "numpy.cumsum" and values:
        tensor, rest = values[0], call.args[1:]
    elif (owner := method_call(call, ["cumsum"])) and not site.dotted(call.func):
        tensor, rest = owner, call.args
    else:
        return None
    if len(rest) > 1 or not _keywords_fit(call):
        return None
    tf, code = site.tf, site.code(tensor)
    wide = f"{tf}.cast({code}, {tf}.experimental.numpy.sum({code}).dtype)"
    if not rest:
        return f"{tf}.cumsum({tf}.reshape({wide}, [-1]))"
    return f"{tf}.cumsum({wide}, axis={site.code(rest[0].value)})"


@rewrites("numpy-method-on-tensor")
def method_to_op(site: Site) -> Iterator[Edit]:
    summary = "Use the op in place of NumPy's method."
    for call in reversed(site.here(cst.Call)):
        for op in filter(None, [_as_op(site, call), _widened_first(site, call)]):
            yield Edit(summary, {call: op})
    for each in site.here(cst.Attribute):
        if each.attr.value == "T":
            yield Edit(summary, {each: f"{site.tf}.transpose({site.code(each.value)})"})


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


def _callers(site: Site) -> list[cst.Call]:
    """The calls of the function in its own file."""
    name = site.function.name.value if site.function else None
    return [c for c in within(site.module, cst.Call) if site.code(c.func).split(".")[-1] == name]


def _is_returned_to_others(site: Site) -> bool:
    """A caller that is never run here may count on getting NumPy's type."""
    calls = _callers(site) if site.here(cst.Return) else []
    return len(calls) > 1 or any(isinstance(site.parent(each), cst.Attribute) for each in calls)


def _ops_for_numpy(site: Site) -> dict[cst.CSTNode, str]:
    twins = {call.func: _twin(site, call) for call in site.here(cst.Call)}
    found: dict[cst.CSTNode, str] = {func: twin for func, twin in twins.items() if twin}
    return found | {call: site.operand(tensor) for call, tensor in _numpy_reads(site).items()}


def _outermost(site: Site, ops: dict[cst.CSTNode, str]) -> dict[cst.Call, str]:
    """The new code of each changed call that is not inside another one."""
    calls = [each if isinstance(each, cst.Call) else site.parent(each) for each in ops]
    return {
        call: site.edited(call, ops)
        for call in calls
        if not any(each in calls for each in site.ancestors(site.parent(call)))
    }


def _for_tensors_only(site: Site, forms: dict[cst.Call, str]) -> dict[cst.Call, str]:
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


@rewrites("symbolic-tensor-to-numpy", "numpy-method-in-graph")
def numpy_to_op(site: Site) -> Iterator[Edit]:
    ops = _ops_for_numpy(site)
    forms = _outermost(site, ops)
    constant = {call: f"{site.tf}.stop_gradient({form})" for call, form in forms.items()}
    if ops and not _is_returned_to_others(site):
        yield Edit("Stay in TensorFlow, in place of NumPy.", ops)
        yield Edit(_NO_GRADIENT, constant)
        if sums := {c: form for c in forms if (form := _widened_first(site, c))}:
            wide = {call: f"{site.tf}.stop_gradient({form})" for call, form in sums.items()}
            yield Edit(_NO_GRADIENT, constant | wide)
    if both := _for_tensors_only(site, constant):
        yield Edit(f"{_KEEPS_NUMPY} No gradient passes here, as none passed NumPy.", both)


@rewrites("numpy-cuts-gradient")
def numpy_to_differentiable_op(site: Site) -> Iterator[Edit]:
    ops = _ops_for_numpy(site)
    if ops and not _is_returned_to_others(site):
        summary = "Stay in TensorFlow, so that the gradient passes."
        yield Edit(summary, ops, leeway=Leeway.LOST_GRADIENTS)
    if _callers(site) and (both := _for_tensors_only(site, _outermost(site, ops))):
        summary = f"{_KEEPS_NUMPY} The gradient then passes."
        yield Edit(summary, both, leeway=Leeway.LOST_GRADIENTS)


@rewrites("numpy-cuts-gradient")
def math_to_differentiable_op(site: Site) -> Iterator[Edit]:
    """The same, for the `math` module."""
    ops: dict[cst.CSTNode, str] = {}
    for call in site.here(cst.Call):
        module, _, name = site.called(call).partition(".")
        given = [*site.arguments(call, "x", "y").values()]
        if module != "math" or all(map(is_number, given)):
            continue
        if name == "pow" and len(given) == 2:  # which also serves a caller with plain numbers
            ops[call] = " ** ".join(map(site.operand, given))
        elif name in _FUNCTIONS and len(given) == 1:
            ops[call.func] = f"{site.tf}.{_FUNCTIONS[name]}"
    if ops:
        summary = "Keep the number a tensor, so that the gradient passes."
        yield Edit(summary, ops, leeway=Leeway.LOST_GRADIENTS)
