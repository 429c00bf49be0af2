from collections.abc import Iterator
from itertools import product

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.loops import iterations_of, loop_around
from graphclinic.faults.editing.site import Site, method_call, names_in


def list_to_tensor_array(site: Site) -> Iterator[Edit]:
    tf = site.tf
    for append in site.nearby(cst.Expr):
        owner, loop = method_call(append.value, ["append"]), loop_around(site, append)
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
        iterations = iterations_of(site, loop)
        size, position = iterations or ("0, dynamic_size=True", f"{name}.size()")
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


def python_range(site: Site) -> Iterator[Edit]:
    """Only where no bound can come from an argument, which another caller may give as a tensor."""
    for call in site.calls("tf.range", nearby=True):
        loop = site.parent(call)
        if isinstance(loop, cst.For) and all(_is_setting(site, each) for each in call.args):
            summary = (
                "Loop in Python, which puts a copy of the body in the graph for each iteration."
            )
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


REWRITES = [list_to_tensor_array, python_range]
