from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site, method_call, within


def keep_written_array(site: Site) -> Iterator[Edit]:
    kept = {}
    for statement in site.nearby(cst.Expr):
        array = method_call(statement.value, ["write", "unstack", "scatter"])
        made = site.assignments(array.value) if isinstance(array, cst.Name) else []
        if array and any("tf.TensorArray" in map(site.called, within(m, cst.Call)) for m in made):
            kept[statement] = f"{site.code(array)} = {site.code(statement.value)}"
    if kept:
        yield Edit("Keep the array that the write returns.", kept)


REWRITES = [keep_written_array]
