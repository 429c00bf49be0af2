"""Reading and writing entries."""

from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.site import Site, is_number


def read_by_tensor(site: Site) -> Iterator[tuple[cst.Subscript, int, cst.BaseExpression]]:
    """Each `x[i]` or `x[:, i]` that is read, with its axis and its index."""
    for node in site.here(cst.Subscript):
        *leading, last = (each.slice for each in node.slice)
        is_written = isinstance(site.parent(node), cst.AssignTarget)
        is_whole = all(site.code(each).strip() == ":" for each in leading)
        if isinstance(last, cst.Index) and is_whole and not (is_written or is_number(last.value)):
            yield node, len(leading), last.value


def gather_code(site: Site, node: cst.Subscript, index: cst.BaseExpression, axis: int) -> str:
    along = f", axis={axis}" if axis else ""
    return f"{site.tf}.gather({site.code(node.value)}, {site.code(index)}{along})"
