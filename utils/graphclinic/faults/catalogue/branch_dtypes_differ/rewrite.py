from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.dtypes import as_floats
from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site, within


def float_in_both_branches(site: Site) -> Iterator[Edit]:
    values = [each.body for each in site.here(cst.Lambda)]
    values += [side for each in site.here(cst.IfExp) for side in (each.body, each.orelse)]
    if branching := site.around(site.statement, cst.If):
        assigned = {site.target(each) for each in within(branching, cst.Assign)} - {""}
        values += [each.value for each in site.nearby(cst.Assign) if site.target(each) in assigned]
        values += [each.value for each in site.nearby(cst.Return) if each.value]
    return as_floats(site, values, "Give both branches a float.")


REWRITES = [float_in_both_branches]
