"""Variables: where they are made, how they change, and Python state that should be one."""

import builtins
from collections.abc import Iterator

import libcst as cst

from graphclinic.repair.proof.leeway import Leeway
from graphclinic.repair.rewrites.site import Site, holds, is_number, method_call, names_in, within
from graphclinic.repair.rewrites.table import Choice, Edit, rewrites

_ASSIGNS = {cst.AddAssign: "assign_add", cst.SubtractAssign: "assign_sub"}


def _assigning(site: Site, statement: cst.AugAssign) -> str:
    target = site.code(statement.target)
    if method := _ASSIGNS.get(type(statement.operator)):
        return f"{target}.{method}({site.code(statement.value)})"
    operator = site.code(statement.operator).strip()[:-1]
    return f"{target}.assign({target} {operator} {site.operand(statement.value)})"


@rewrites("variable-augmented-assignment")
def assign_in_place(site: Site) -> Iterator[Edit]:
    for each in site.here(cst.AugAssign):
        if not isinstance(each.target, cst.Subscript):
            yield Edit("Change the variable in place.", {each: _assigning(site, each)})


@rewrites("variable-rebound")
def assign_without_rebinding(site: Site) -> Iterator[Edit]:
    bare = {}
    for each in site.nearby(cst.Assign):
        variable = method_call(each.value, ["assign", *_ASSIGNS.values()])
        if variable and site.code(variable) == site.target(each):
            bare[each] = site.code(each.value)
    if bare:
        yield Edit("Assign without binding the name again.", bare)


def _first_values(site: Site, state: cst.BaseExpression) -> list[cst.BaseExpression]:
    """Where `self.n`, `n` or `counts["n"]` gets its value outside the function."""
    path, assignments = site.code(state), within(site.module, cst.Assign)
    outside = [each for each in assignments if site.function not in site.ancestors(each)]
    if not isinstance(state, cst.Subscript):
        return [each.value for each in outside if site.target(each) == path]
    tables = [each.value for each in outside if site.target(each) == site.code(state.value)]
    key = site.code(state.slice[0]).strip("'\"")
    items = (item for table in tables for item in within(table, cst.DictElement))
    return [item.value for item in items if site.code(item.key).strip("'\"") == key]


def _is_private(site: Site, state: cst.BaseExpression) -> bool:
    """Any other code that knows it does not expect a variable."""
    root = state.value if isinstance(state, cst.Subscript) else state
    word = site.code(root).rpartition(".")[2]
    mentions = [each for each in within(site.module, cst.Name) if each.value == word]
    return sum(site.function not in site.ancestors(each) for each in mentions) == 1


def _assignments_to(site: Site, path: str) -> dict[cst.CSTNode, str]:
    changes = (each for each in site.nearby(cst.AugAssign) if site.code(each.target) == path)
    edits: dict[cst.CSTNode, str] = {each: _assigning(site, each) for each in changes}
    return edits | {e: f"{path}.assign({site.code(e.value)})" for e in site.assignments(path)}


@rewrites("frozen-python-state")
def number_to_variable(site: Site) -> Iterator[Edit | Choice]:
    for change in site.here(cst.AugAssign) if site.function else ():
        state, firsts = change.target, _first_values(site, change.target)
        if len(firsts) != 1 or not (is_number(firsts[0]) and _is_private(site, state)):
            continue
        edits = _assignments_to(site, site.code(state))
        tf, first = site.tf, site.code(firsts[0])
        is_whole = is_number(firsts[0], cst.Integer)
        for dtype in ("int64", "float32", "float64") if is_whole else ("float32", "float64"):
            made = f"{tf}.Variable({first}, dtype={tf}.{dtype}, trainable=False)"
            leeway = Leeway.NEW_STATE | (Leeway.WHOLE_NUMBERS if is_whole else Leeway.NONE)
            if dtype == "int64" or not is_whole or not is_number(change.value, cst.Integer):
                yield Edit(
                    "Keep the state in a variable.", {**edits, firsts[0]: made}, leeway=leeway
                )


@rewrites("frozen-python-state", "tensor-leaked")
def tensor_to_variable(site: Site) -> Iterator[Edit]:
    """A tensor that is kept outside the function, and bound anew in it."""
    changes: list[cst.Assign | cst.AugAssign] = [*site.here(cst.Assign), *site.here(cst.AugAssign)]
    for change in changes if site.function else ():
        state = change.target if isinstance(change, cst.AugAssign) else change.targets[0].target
        path, firsts = site.code(state), _first_values(site, state)
        if len(firsts) != 1 or not _is_private(site, state):
            continue
        kind = site.called(firsts[0])
        if kind == "tf.Variable" or not kind.startswith("tf."):
            continue
        edits = _assignments_to(site, path)
        edits[firsts[0]] = f"{site.tf}.Variable({site.code(firsts[0])}, trainable=False)"
        yield Edit("Keep the state in a variable.", edits, leeway=Leeway.NEW_STATE)


@rewrites("optimizer-built-late")
def build_optimizer_early(site: Site) -> Iterator[Edit]:
    for update in site.here(cst.Call):
        optimizer = method_call(update, ["apply_gradients"])
        pairs = update.args[0].value if optimizer and update.args else None
        if not (optimizer and isinstance(pairs, cst.Call) and site.called(pairs) == "zip"):
            continue
        name, variables = site.code(optimizer), site.code(pairs.args[-1].value)
        made = [site.own_line(each) for each in site.assignments(name, site.module)]
        if len(made) == 1 and made[0] and site.function not in site.ancestors(made[0]):
            summary = "Make the optimizer's variables before the step is traced."
            build = {made[0]: f"{name}.build({variables})"}
            yield Edit(summary, after=build, leeway=Leeway.NEW_STATE)


@rewrites("variable-created-in-function")
def variable_to_tensor(site: Site) -> Iterator[Edit | Choice]:
    for call in site.calls("tf.Variable"):
        name = site.target(site.parent(call))
        given = site.arguments(call, "initial_value", "trainable", "dtype", "name")
        if not (name.isidentifier() and "initial_value" in given and site.function):
            continue
        methods = {
            site.parent(use).attr.value
            for use in site.uses(name)
            if isinstance(site.parent(use), cst.Attribute)
        }
        is_trained = any(
            method_call(each, ["gradient", "apply_gradients", "apply", "minimize"])
            for each in within(site.function, cst.Call)
        )
        is_returned = any(
            isinstance(site.parent(use), cst.Return | cst.Element) for use in site.uses(name)
        )
        # One that is drawn, or made in a layer, was probably meant to be a weight.
        is_drawn = any("random" in site.called(each) for each in within(call, cst.Call))
        is_weight = is_drawn or site.function.name.value in ("call", "__call__")
        is_trained |= (
            site.code(given["trainable"]) != "False" if "trainable" in given else is_weight
        )
        if is_trained or is_returned or methods - {"shape", "dtype"}:
            question = f"Should `{name}` keep its value from one call to the next?"
            keep = f"Yes: move `{name} = {site.code(call)}` out of the function."
            yield Choice(
                question, (keep, "No: make it a tensor, and rebind the name to change it.")
            )
            continue
        dtype = f", {site.code(given['dtype'])}" if "dtype" in given else ""
        tensor = f"{site.tf}.convert_to_tensor({site.code(given['initial_value'])}{dtype})"
        summary = "Nothing changes or trains this value, so it is a plain tensor."
        yield Edit(summary, {call: tensor})
        yield Edit(summary, {call: f"{site.tf}.stop_gradient({tensor})"})


def _is_made_once_a_call(site: Site, call: cst.Call) -> bool:
    """A helper that is used twice, or a loop, may mean a new one each time."""
    function = site.function
    loops = holds(function, cst.For, cst.While)
    is_nested = site.around(site.parent(function), cst.FunctionDef)
    line = site.own_line(call)
    is_plain = line and site.parent(line) is function.body
    return bool(
        is_plain and not (loops or is_nested or site.uses(function.name.value, site.module)[2:])
    )


@rewrites("layer-created-in-function", "optimizer-created-in-function")
def create_once(site: Site) -> Iterator[Edit | Choice]:
    function = site.function
    kinds = ("keras.layers.", "keras.optimizers.", "tf.optimizers.")
    for call in site.nearby(cst.Call) if function else ():
        kind = site.called(call).rpartition(".")[2]
        if not (site.called(call).startswith(kinds) and kind[0].isupper()):
            continue
        local = site.local_names()
        if not _is_made_once_a_call(site, call) or local & {n.value for n in names_in(call)}:
            continue
        assigned = site.target(site.parent(call))
        is_named = assigned.isidentifier() and len(site.assignments(assigned)) == 1
        is_free = is_named and len(site.uses(assigned, site.module)) == len(site.uses(assigned))
        name = assigned if is_free and not hasattr(builtins, assigned) else site.fresh(kind.lower())
        summary = f"Make the {kind} once, so that it keeps its variables from call to call."
        leeway = Leeway.NEW_STATE | Leeway.FIRST_CALL
        owner = site.around(function, cst.ClassDef)
        if owner is None:
            edits = {site.own_line(call): ""} if name == assigned else {call: name}
            yield Edit(summary, edits, {function: f"{name} = {site.code(call)}"}, leeway=leeway)  # type: ignore[dict-item]
            continue
        for setup in within(owner, cst.FunctionDef):
            if setup.name.value == "__init__" and isinstance(setup.body, cst.IndentedBlock):
                name = f"self.{site.fresh(kind.lower())}"
                made = {setup.body.body[-1]: f"{name} = {site.code(call)}"}
                yield Edit(summary, {call: name}, after=made, leeway=leeway)
