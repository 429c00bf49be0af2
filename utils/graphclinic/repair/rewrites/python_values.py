"""Python's own functions and habits, applied to tensors."""

from collections.abc import Iterator
from typing import Any

import libcst as cst

from graphclinic.repair.proof.leeway import Leeway
from graphclinic.repair.rewrites.site import Site, holds, is_number, method_call, within
from graphclinic.repair.rewrites.table import Edit, rewrites

_MATH = {name: name for name in ("sqrt", "exp", "sin", "cos", "tan", "tanh", "acos", "asin")}
_MATH["log"] = "math.log"


@rewrites("tensor-as-python-number")
def number_as_tensor(site: Site) -> Iterator[Edit]:
    tf = site.tf
    for call in reversed(site.here(cst.Call)):
        name, given = site.called(call), list(site.arguments(call, "x").values())
        if not given or is_number(given[0]):
            continue
        value = site.code(given[0])
        # The check refuses float32 for a float64 value, which then gets the second form.
        floats = [f"{tf}.cast({value}, {tf}.{dtype})" for dtype in ("float32", "float64")]
        forms = floats if name == "float" else []
        if name == "int":  # It drops the fraction on purpose.
            for dtype in ("int64", "int32"):
                whole = {call: f"{tf}.cast({value}, {tf}.{dtype})"}
                yield Edit("Keep the number a tensor.", whole, leeway=Leeway.NARROWER_TYPE)
        if name.startswith("math.") and (op := _MATH.get(name.removeprefix("math."))):
            forms = [f"{tf}.{op}({value})", f"{tf}.{op}({floats[0]})"]
        for form in forms:
            yield Edit("Keep the number a tensor.", {call: form})
        for form in forms if name == "float" else forms[:1]:
            summary = "Keep the number a tensor. No gradient passes here, as none passed before."
            yield Edit(summary, {call: f"{tf}.stop_gradient({form})"})


@rewrites("constant-of-tensor")
def convert_in_place_of_constant(site: Site) -> Iterator[Edit]:
    for call in site.calls("tf.constant"):
        given = site.arguments(call, "value", "dtype")
        if "value" in given and not is_number(given["value"]):
            op = f"{site.tf}.convert_to_tensor"
            yield Edit("Convert the value, which is no constant.", {call.func: op})
            whole = f"{site.tf}.stop_gradient({site.edited(call, {call.func: op})})"
            yield Edit("Convert the value. No gradient passes here, as before.", {call: whole})


@rewrites("fit-or-predict-in-function")
def call_in_place_of_predict(site: Site) -> Iterator[Edit]:
    for call in site.here(cst.Call):
        model = method_call(call, ["predict", "predict_on_batch"])
        if model and "x" in (given := site.arguments(call, "x", "batch_size", "verbose")):
            direct = f"{site.operand(model)}({site.code(given['x'])}, training=False)"
            summary = "Call the model itself. No gradient passes here, as none passes predict."
            yield Edit(summary, {call: f"{site.tf}.stop_gradient({direct})"})


def _only_runs_ops(site: Site, callback: cst.BaseExpression) -> bool:
    """Anything else that it does, such as logging, would happen once, where no comparison looks."""
    name = site.code(callback).removeprefix("self.")
    defined = [each for each in within(site.module, cst.FunctionDef) if each.name.value == name]
    bodies = [callback.body] if isinstance(callback, cst.Lambda) else [f.body for f in defined]
    if len(bodies) != 1 or holds(bodies[0], cst.Global, cst.Nonlocal, cst.AugAssign):
        return False
    targets = (each.target for each in within(bodies[0], cst.AssignTarget))
    calls = map(site.called, within(bodies[0], cst.Call))
    return all(isinstance(each, cst.Name) for each in targets) and all(
        each.startswith(("tf.", "keras.ops.")) for each in calls
    )


@rewrites("python-callback")
def inline_callback(site: Site) -> Iterator[Edit]:
    for call in site.calls("tf.py_function"):
        given = site.arguments(call, "func", "inp", "Tout")
        inputs: Any = given.get("inp")
        is_listed = isinstance(inputs, cst.List | cst.Tuple)
        if "func" in given and is_listed and _only_runs_ops(site, given["func"]):
            listed = [
                each.with_changes(comma=cst.MaybeSentinel.DEFAULT) for each in inputs.elements
            ]
            direct = f"{site.operand(given['func'])}({', '.join(map(site.code, listed))})"
            yield Edit(
                "Call the function itself, which needs no Python at run time.", {call: direct}
            )


@rewrites("argument-modified")
def copy_argument(site: Site) -> Iterator[Edit]:
    if not (site.function and isinstance(site.function.body, cst.IndentedBlock)):
        return
    changed = [each.target for each in within(site.function, cst.AssignTarget)]
    changed += [each.target for each in within(site.function, cst.AugAssign)]
    owners = [each.value for each in changed if isinstance(each, cst.Subscript)]
    returns = within(site.function, cst.Return)
    for name in dict.fromkeys(map(site.code, owners)):
        # A caller that does not get it back may count on the change.
        handed_back = returns and all(r.value and site.code(r.value) == name for r in returns)
        if name in site.parameters() and handed_back:
            first = next(each for each in site.function.body.body if site.uses(name, each))
            summary = "Change a copy, and return that. The caller's own object stays as it was."
            yield Edit(summary, before={first: f"{name} = {name}.copy()"})
