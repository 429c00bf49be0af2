from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site, method_call
from graphclinic.faults.editing.variables import ASSIGNS


def assign_without_rebinding(site: Site) -> Iterator[Edit]:
    bare = {}
    for each in site.nearby(cst.Assign):
        variable = method_call(each.value, ["assign", *ASSIGNS.values()])
        if variable and site.code(variable) == site.target(each):
            bare[each] = site.code(each.value)
    if bare:
        yield Edit("Assign without binding the name again.", bare)


REWRITES = [assign_without_rebinding]
