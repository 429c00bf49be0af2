"""Collecting values in a loop."""

from collections.abc import Iterator
from itertools import product

import libcst as cst

from graphclinic.repair.rewrites.site import Site, holds, method_call, names_in, within
from graphclinic.repair.rewrites.table import Edit, rewrites


def _turns(site: Site, loop: cst.CSTNode) -> tuple[str, str] | None:
    """How often `for i in tf.range(n)` turns, and its counter. None unless each turn is whole."""
    if not (isinstance(loop, cst.For) and isinstance(loop.target, cst.Name)):
        return None
    leaves_early = holds(loop, cst.Break, cst.Continue, cst.Return)
    counter = loop.target.value
    if leaves_early or site.assignments(counter, loop) or not isinstance(loop.iter, cst.Call):
        return None
    if site.called(loop.iter) in ("tf.range", "range") and len(loop.iter.args) == 1:
        return site.code(loop.iter.args[0].value), counter
    return None


def _loop_around(site: Site, statement: cst.CSTNode) -> cst.CSTNode:
    """What holds the statement's block. In an `if`, that is no loop."""
    return site.parent(site.parent(site.parent(statement)))


@rewrites("python-list-in-graph-loop")
def list_to_tensor_array(site: Site) -> Iterator[Edit]:
    tf = site.tf
    for append in site.nearby(cst.Expr):
        owner, loop = method_call(append.value, ["append"]), _loop_around(site, append)
        if not (isinstance(owner, cst.Name) and isinstance(loop, cst.For | cst.While)):
            continue
        name, block = owner.value, list(site.parent(loop).body)
        starts = site.assignments(name)
        if len(starts) != 1 or site.code(starts[0].value) not in ("[]", "list()"):
            continue
        start = site.own_line(starts[0])
        edits: dict[cst.CSTNode, str] = {}
        for use in site.uses(name):
            if use is not owner and starts[0] not in site.ancestors(use):
                edits |= _reading(site, use) if site.line(use) > site.line(append) else {use: ""}
        if start not in block or not all(edits.values()):
            continue
        item = site.code(append.value.args[0].value)  # type: ignore[attr-defined]
        turns = _turns(site, loop)
        size, position = turns or ("0, dynamic_size=True", f"{name}.size()")
        edits[append] = f"{name} = {name}.write({position}, {item})"
        # Pieces that are joined end to end may differ in length.
        is_joined = f"{name}.concat()" in edits.values()
        options = ["", ", infer_shape=False"][: 1 + is_joined]
        for dtype, more in product(("float32", "int32", "int64", "float64"), options):
            made = f"{name} = {tf}.TensorArray({tf}.{dtype}, size={size}{more})"
            summary = "Collect the values in a TensorArray."
            if block[block.index(loop) - 1] is start:
                yield Edit(summary, {**edits, starts[0]: made})
            else:  # the size may not be known yet where the list was made
                yield Edit(summary, {**edits, start: ""}, before={loop: made})


@rewrites("python-list-in-graph-loop", "list-indexed-by-tensor")
def python_range(site: Site) -> Iterator[Edit]:
    """Only where no bound can come from an argument, which another caller may give as a tensor."""
    for call in site.calls("tf.range", nearby=True):
        loop = site.parent(call)
        if isinstance(loop, cst.For) and all(_is_setting(site, each) for each in call.args):
            summary = "Loop in Python, which puts a copy of the body in the graph for each turn."
            yield Edit(summary, {call.func: "range"})


def _is_setting(site: Site, bound: cst.Arg) -> bool:
    varying = site.local_names() - {"self"}
    is_plain = not (bound.keyword or bound.star)
    return is_plain and varying.isdisjoint(each.value for each in names_in(bound))


def _reading(site: Site, use: cst.Name) -> dict[cst.CSTNode, str]:
    """A use of the finished list, for an array. The text is empty if there is no such form."""
    call, stacked = site.parent(site.parent(use)), f"{use.value}.stack()"
    name = site.called(call)
    if name in ("tf.stack", "tf.convert_to_tensor", "tf.concat"):
        given = site.arguments(call, "values", "axis")
        axis = site.code(given["axis"]) if "axis" in given else "0"
        if given and axis == "0":
            return {call: f"{use.value}.concat()" if name == "tf.concat" else stacked}
        if given and name == "tf.stack":
            return {call: f"{site.tf}.experimental.numpy.moveaxis({stacked}, 0, {axis})"}
    return {use: stacked if name.startswith("tf.reduce_") else ""}


@rewrites("tensor-array-write-discarded")
def keep_written_array(site: Site) -> Iterator[Edit]:
    kept = {}
    for statement in site.nearby(cst.Expr):
        array = method_call(statement.value, ["write", "unstack", "scatter"])
        made = site.assignments(array.value) if isinstance(array, cst.Name) else []
        if array and any("tf.TensorArray" in map(site.called, within(m, cst.Call)) for m in made):
            kept[statement] = f"{site.code(array)} = {site.code(statement.value)}"
    if kept:
        yield Edit("Keep the array that the write returns.", kept)


@rewrites("growing-tensor-array")
def fixed_size_array(site: Site) -> Iterator[Edit]:
    for made in site.calls("tf.TensorArray", nearby=True):
        name = site.target(site.parent(made))
        writes = [
            call
            for call in site.nearby(cst.Call)
            if (array := method_call(call, ["write"])) and site.code(array) == name
        ]
        if len(writes) != 1 or not writes[0].args:
            continue
        turns = _turns(site, _loop_around(site, site.parent(writes[0])))
        given = site.arguments(
            made, "dtype", "size", "dynamic_size", "clear_after_read", "element_shape"
        )
        if turns and given and site.code(writes[0].args[0].value) in (turns[1], f"{name}.size()"):
            others = [
                f"{k}={site.code(given[k])}"
                for k in ("clear_after_read", "element_shape")
                if k in given
            ]
            arguments = ", ".join([site.code(given["dtype"]), f"size={turns[0]}", *others])
            edits = {
                made: f"{site.code(made.func)}({arguments})",
                writes[0].args[0].value: turns[1],
            }
            yield Edit("Make the array at its final size.", edits)
