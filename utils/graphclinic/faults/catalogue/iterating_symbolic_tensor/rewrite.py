from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site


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


REWRITES = [unstack_first]
