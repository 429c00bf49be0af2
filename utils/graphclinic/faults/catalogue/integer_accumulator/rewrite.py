import re
from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.dtypes import as_floats
from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site, within


def float_loop_start(site: Site) -> Iterator[Edit]:
    if not (loop := site.around(site.statement, (cst.For, cst.While))):
        return iter(())
    scope = loop if site.statement is loop else site.statement
    changed = {site.code(each.target) for each in within(scope, cst.AugAssign)}
    changed |= {site.code(each.target) for each in within(scope, cst.AssignTarget)}
    starts = [
        each.value
        for each in site.nearby(cst.Assign)
        if site.line(each) < site.line(loop) and changed & set(re.split(r"\W+", site.target(each)))
    ]
    return as_floats(site, starts, "Start the loop's variable as a float.")


REWRITES = [float_loop_start]
