from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.catalogue.python_list_in_graph_loop.rewrite import python_range
from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site, is_number, single_index


def table_as_tensor(site: Site) -> Iterator[Edit]:
    for node in site.here(cst.Subscript):
        index, parent = single_index(node), site.parent(node)
        is_called = isinstance(parent, cst.Call) and parent.func is node
        if index and not (is_number(index) or is_called or isinstance(parent, cst.AssignTarget)):
            tf, table = site.tf, site.code(node.value)
            for dtype in ("", f", {tf}.float32", f", {tf}.float64"):
                form = f"{tf}.convert_to_tensor({table}{dtype})"
                yield Edit("Make the table a tensor before indexing it.", {node.value: form})


REWRITES = [table_as_tensor, python_range]
