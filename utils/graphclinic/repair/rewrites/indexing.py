"""Reading and writing entries."""

from collections.abc import Iterator

import libcst as cst

from graphclinic.repair.proof.leeway import Leeway
from graphclinic.repair.rewrites.site import Site, is_number, is_path, single_index, within
from graphclinic.repair.rewrites.table import Edit, rewrites

_NEW_TENSOR = "Make a new tensor with those entries replaced."


def _read_by_tensor(site: Site) -> Iterator[tuple[cst.Subscript, int, cst.BaseExpression]]:
    """Each `x[i]` or `x[:, i]` that is read, with its axis and its index."""
    for node in site.here(cst.Subscript):
        *leading, last = (each.slice for each in node.slice)
        is_written = isinstance(site.parent(node), cst.AssignTarget)
        is_whole = all(site.code(each).strip() == ":" for each in leading)
        if isinstance(last, cst.Index) and is_whole and not (is_written or is_number(last.value)):
            yield node, len(leading), last.value


def _as_int32(site: Site, position: cst.BaseExpression) -> str:
    """An index lies inside the tensor, but the end of a slice can be any number."""
    tf, code = site.tf, site.code(position)
    if isinstance(site.parent(position), cst.Slice):
        code = f"{tf}.clip_by_value({code}, {tf}.int32.min, {tf}.int32.max)"
    return f"{tf}.cast({code}, {tf}.int32)"


@rewrites("int64-slice-index")
def int32_position(site: Site) -> Iterator[Edit]:
    positions = [each.value for each in site.here(cst.Index)]
    positions += [end for each in site.here(cst.Slice) for end in (each.lower, each.upper) if end]
    constant = ("None", "...", f"{site.tf}.newaxis")
    positions = [
        each
        for each in positions
        if not (is_number(each) or site.code(each) in constant or site.called(each) == "tf.cast")
    ]
    for node, axis, index in _read_by_tensor(site):
        if site.called(index) in ("tf.argmax", "tf.argmin"):  # never negative
            gather = f"{site.tf}.gather({site.code(node.value)}, {site.code(index)}"
            yield Edit(
                "Pick it with tf.gather.", {node: gather + f", axis={axis}" * bool(axis) + ")"}
            )
    for chosen in [*([each] for each in positions[:3]), *([positions] if positions[1:] else [])]:
        casts = {each: _as_int32(site, each) for each in chosen}
        yield Edit("Give the position as an int32.", casts, leeway=Leeway.NARROWER_TYPE)


@rewrites("fancy-indexing")
def gather_entries(site: Site) -> Iterator[Edit]:
    tf, summary = site.tf, "Pick the entries with a gather, which takes no negative positions."
    for node, axis, index in _read_by_tensor(site):
        if not within(index, cst.Minus):
            gather = f"{tf}.gather({site.code(node.value)}, {site.code(index)}"
            yield Edit(summary, {node: gather + f", axis={axis}" * bool(axis) + ")"})
    for node in site.here(cst.Subscript):
        indices = [each.slice.value for each in node.slice if isinstance(each.slice, cst.Index)]
        if len(indices) == len(node.slice) > 1 and not any(map(is_number, indices)):
            stacked = f"{tf}.stack([{', '.join(map(site.code, indices))}], axis=-1)"
            yield Edit(summary, {node: f"{tf}.gather_nd({site.code(node.value)}, {stacked})"})


@rewrites("list-indexed-by-tensor", "symbolic-tensor-to-numpy")
def table_as_tensor(site: Site) -> Iterator[Edit]:
    for node in site.here(cst.Subscript):
        index, parent = single_index(node), site.parent(node)
        is_called = isinstance(parent, cst.Call) and parent.func is node
        if index and not (is_number(index) or is_called or isinstance(parent, cst.AssignTarget)):
            tf, table = site.tf, site.code(node.value)
            for dtype in ("", f", {tf}.float32", f", {tf}.float64"):
                form = f"{tf}.convert_to_tensor({table}{dtype})"
                yield Edit("Make the table a tensor before indexing it.", {node.value: form})


def _may_rebind(site: Site, name: str) -> bool:
    """Whether a new tensor under this name reaches all who would have seen the change."""
    assignments = site.assignments(name)
    if not site.function or any(is_path(each.value) for each in assignments):
        return False
    if any(site.code(each.value) == name for each in within(site.function, cst.Assign)):
        return False
    if assignments:
        return not any(isinstance(each.value, cst.Subscript) for each in assignments)
    returns = within(site.function, cst.Return)
    return name in site.parameters() and any(site.uses(name, each) for each in returns)


def _spliced(site: Site, target: cst.Subscript, value: str) -> str | None:
    """For `x[a:b] = value` and `x[:, j] = value`."""
    *leading, last = (each.slice for each in target.slice)
    if any(site.code(each).strip() != ":" for each in leading):
        return None
    tf, axis, head = site.tf, len(leading), f"{site.code(target.value)}[{':, ' * len(leading)}"
    middle = f"{tf}.zeros_like({site.code(target)}) + {value}"
    if isinstance(last, cst.Slice) and not last.step:
        start, stop = (site.code(end) if end else "" for end in (last.lower, last.upper))
    elif isinstance(last, cst.Index) and is_number(last.value, cst.Integer):
        position = int(site.code(last.value), 0)
        start, stop = str(position or ""), str(position + 1 or "")
        middle = f"{tf}.expand_dims({middle}, {axis})"
    else:
        return None
    parts = [start and f"{head}:{start}]", middle, stop and f"{head}{stop}:]"]
    return f"{tf}.concat([{', '.join(filter(None, parts))}], axis={axis})"


@rewrites("item-assignment")
def assign_without_mutation(site: Site) -> Iterator[Edit]:
    tf = site.tf
    statements: list[cst.Assign | cst.AugAssign] = [
        *site.here(cst.Assign),
        *site.here(cst.AugAssign),
    ]
    for statement in statements:
        is_plain = isinstance(statement, cst.Assign)
        target = statement.targets[0].target if is_plain else statement.target  # type: ignore[union-attr]
        if not (isinstance(target, cst.Subscript) and is_path(target.value)):
            continue
        name, value, operand = (
            site.code(target.value),
            site.code(statement.value),
            site.operand(statement.value),
        )
        if isinstance(statement, cst.AugAssign):
            value = f"{site.code(target)} {site.code(statement.operator).strip()[:-1]} {operand}"
            operand = f"({value})"
        elif len(statement.targets) > 1:
            continue
        if "Variable" in site.observed:
            yield Edit(
                "Assign to the variable's slice.",
                {statement: f"{site.code(target)}.assign({value})"},
            )
            continue
        if not (name.isidentifier() and _may_rebind(site, name)):
            continue
        forms = []
        indices = [each.slice.value for each in target.slice if isinstance(each.slice, cst.Index)]
        if len(indices) == len(target.slice):
            position, first = ", ".join(map(site.code, indices)), indices[0]
            if not (
                isinstance(first, cst.Comparison) or any(site.code(i)[0] == "-" for i in indices)
            ):
                forms += [
                    f"{tf}.tensor_scatter_nd_update({name}, [[{position}]], [{update}])"
                    for update in (value, f"{tf}.zeros_like({site.code(target)}) + {operand}")
                ]
            if is_plain and len(indices) == 1 and not is_number(first):
                forms.append(f"{tf}.where({position}, {tf}.cast({value}, {name}.dtype), {name})")
        for form in filter(None, [*forms, _spliced(site, target, operand)]):
            yield Edit(_NEW_TENSOR, {statement: f"{name} = {form}"})
