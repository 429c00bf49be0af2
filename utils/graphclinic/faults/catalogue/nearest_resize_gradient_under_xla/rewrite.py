from collections.abc import Iterator

from graphclinic.faults.editing.drop_ins import resize_edits
from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site


def compilable_nearest_resize(site: Site) -> Iterator[Edit]:
    return resize_edits(site, "nearest", "NEAREST_NEIGHBOR")


REWRITES = [compilable_nearest_resize]
