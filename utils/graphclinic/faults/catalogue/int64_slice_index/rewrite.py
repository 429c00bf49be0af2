from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit, Tolerance
from graphclinic.faults.editing.indexing import gather_code, read_by_tensor
from graphclinic.faults.editing.site import Site, is_number


def _as_int32(site: Site, position: cst.BaseExpression) -> str:
    """An index lies inside the tensor, but the end of a slice can be any number."""
    tf, code = site.tf, site.code(position)
    if isinstance(site.parent(position), cst.Slice):
        code = f"{tf}.clip_by_value({code}, {tf}.int32.min, {tf}.int32.max)"
    return f"{tf}.cast({code}, {tf}.int32)"


def int32_position(site: Site) -> Iterator[Edit]:
    positions = [each.value for each in site.here(cst.Index)]
    positions += [end for each in site.here(cst.Slice) for end in (each.lower, each.upper) if end]
    constant = ("None", "...", f"{site.tf}.newaxis")
    positions = [
        each
        for each in positions
        if not (is_number(each) or site.code(each) in constant or site.called(each) == "tf.cast")
    ]
    for node, axis, index in read_by_tensor(site):
        if site.called(index) in ("tf.argmax", "tf.argmin"):  # never negative
            yield Edit("Pick it with tf.gather.", {node: gather_code(site, node, index, axis)})
    for chosen in [*([each] for each in positions[:3]), *([positions] if positions[1:] else [])]:
        casts = {each: _as_int32(site, each) for each in chosen}
        yield Edit("Give the position as an int32.", casts, tolerance=Tolerance.NARROWER_TYPE)


REWRITES = [int32_position]
