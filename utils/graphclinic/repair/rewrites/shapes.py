"""Sizes that are known only at run time."""

from collections.abc import Iterator

import libcst as cst

from graphclinic.repair.rewrites.site import Site, method_call, names_in, single_index
from graphclinic.repair.rewrites.table import Edit, rewrites

_AT_RUN_TIME = "Read the size at run time, with tf.shape."


def _tensor_of(site: Site, node: cst.CSTNode) -> cst.BaseExpression | None:
    """The `x` of `x.shape`, of `x.get_shape()`, and of either as a list."""
    if inner := method_call(node, ["as_list"]):
        return _tensor_of(site, inner)
    if isinstance(node, cst.Attribute) and node.attr.value == "shape":
        return None if site.dotted(node) else node.value
    return method_call(node, ["get_shape"])


def _dynamic(site: Site, node: cst.BaseExpression) -> tuple[cst.CSTNode, str] | None:
    tensor, parent = _tensor_of(site, node), site.parent(node)
    if not tensor or isinstance(parent, cst.Attribute):
        return None
    shape = f"{site.tf}.shape({site.code(tensor)})"
    if isinstance(parent, cst.Assign) and isinstance(
        parent.targets[0].target, cst.Tuple | cst.List
    ):
        # The other sizes stay Python numbers, which later layers may need.
        sizes, line = parent.targets[0].target.elements, site.own_line(parent)
        if not (line and sizes and isinstance(sizes[0], cst.Element)):
            return None
        return line, f"{site.code(sizes[0].value)} = {shape}[0]"
    if isinstance(parent, cst.Arg) and site.called(site.parent(parent)) == "len":
        return None
    return node, shape


def _is_divided(site: Site, size: cst.CSTNode) -> bool:
    operator = getattr(site.parent(size), "operator", None)
    return isinstance(size, cst.Subscript) and isinstance(operator, cst.Divide)


@rewrites("static-shape-is-none", "none-as-tensor")
def dynamic_shape(site: Site) -> Iterator[Edit]:
    needed = {each.value for each in site.here(cst.Name)}
    expressions = site.nearby(cst.BaseExpression)  # type: ignore[type-abstract]
    for assignment in site.nearby(cst.Assign):  # the nearest come first
        if needed & {each.value for each in names_in(assignment.targets[0])}:
            needed |= {each.value for each in names_in(assignment.value)}

    def feeds_the_line(node: cst.CSTNode) -> bool:
        assignment = site.around(node, cst.Assign)
        targets = {each.value for each in names_in(assignment.targets[0])} if assignment else set()
        return site.statement in site.ancestors(node) or bool(targets & needed)

    found = dict(filter(None, (_dynamic(site, e) for e in expressions if feeds_the_line(e))))
    # The batch axis is the usual unknown one.
    order = sorted(found, key=lambda n: site.code(single_index(site.parent(n)) or n) != "0")
    for chosen in [*([each] for each in order[:3]), *([order] if len(order) > 1 else [])]:
        lines = {each: found[each] for each in chosen if isinstance(each, cst.BaseStatement)}
        parts = {each: found[each] for each in chosen if each not in lines}
        sizes = [size for size in map(site.parent, parts) if _is_divided(site, size)]
        if floats := {
            size: f"{site.tf}.cast({site.edited(size, parts)}, {site.tf}.float32)" for size in sizes
        }:
            yield Edit(_AT_RUN_TIME, parts | floats, after=lines)
        yield Edit(_AT_RUN_TIME, parts, after=lines)


@rewrites("len-of-symbolic-tensor")
def dynamic_length(site: Site) -> Iterator[Edit]:
    for call in site.calls("len"):
        for tensor in site.arguments(call, "obj").values():
            if not _tensor_of(site, tensor):
                yield Edit(_AT_RUN_TIME, {call: f"{site.tf}.shape({site.code(tensor)})[0]"})


@rewrites("iterating-symbolic-tensor")
def unstack_first(site: Site) -> Iterator[Edit]:
    walked = [
        each.value
        for each in site.here(cst.Assign)
        if isinstance(each.targets[0].target, cst.Tuple | cst.List)
    ]
    walked += [each.iter for each in site.here(cst.CompFor)]
    walked += [site.statement.iter] if isinstance(site.statement, cst.For) else []
    walked += [call.args[0].value for call in site.calls("list", "tuple", "sum") if call.args]
    for node in walked:
        parts = [node]
        if isinstance(node, cst.Call) and site.called(node) in ("zip", "enumerate", "reversed"):
            parts = [each.value for each in node.args][: None if site.called(node) == "zip" else 1]
        literal = cst.Tuple | cst.List | cst.BaseComp
        parts = [p for p in parts if not isinstance(p, literal) and site.called(p) != "range"]
        for chosen in [parts, *([each] for each in parts if len(parts) > 1)] if parts else ():
            unstacked = {each: f"{site.tf}.unstack({site.code(each)})" for each in chosen}
            yield Edit("Split the tensor into a list first, with tf.unstack.", unstacked)


@rewrites("unknown-rank")
def decode_still_image(site: Site) -> Iterator[Edit]:
    for call in site.calls("tf.io.decode_image", "tf.image.decode_image", nearby=True):
        if site.arguments(call, "contents", "channels", "dtype"):
            given = (each.with_changes(comma=cst.MaybeSentinel.DEFAULT) for each in call.args)
            arguments = ", ".join([*map(site.code, given), "expand_animations=False"])
            summary = (
                "Decode one still image, whose rank is known. Of a GIF, that is its first frame."
            )
            yield Edit(summary, {call: f"{site.code(call.func)}({arguments})"})
