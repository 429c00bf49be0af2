from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site
from graphclinic.faults.editing.variables import assigning


def assign_in_place(site: Site) -> Iterator[Edit]:
    for each in site.here(cst.AugAssign):
        if not isinstance(each.target, cst.Subscript):
            yield Edit("Change the variable in place.", {each: assigning(site, each)})


REWRITES = [assign_in_place]
