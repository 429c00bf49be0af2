from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.shapes import AT_RUN_TIME, tensor_of
from graphclinic.faults.editing.site import Site, names_in, single_index


def _dynamic(site: Site, node: cst.BaseExpression) -> tuple[cst.CSTNode, str] | None:
    tensor, parent = tensor_of(site, node), site.parent(node)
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
            yield Edit(AT_RUN_TIME, parts | floats, after=lines)
        yield Edit(AT_RUN_TIME, parts, after=lines)


REWRITES = [dynamic_shape]
