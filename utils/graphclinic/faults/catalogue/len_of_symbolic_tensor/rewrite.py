from collections.abc import Iterator

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.shapes import AT_RUN_TIME, tensor_of
from graphclinic.faults.editing.site import Site


def dynamic_length(site: Site) -> Iterator[Edit]:
    for call in site.calls("len"):
        for tensor in site.arguments(call, "obj").values():
            if not tensor_of(site, tensor):
                yield Edit(AT_RUN_TIME, {call: f"{site.tf}.shape({site.code(tensor)})[0]"})


REWRITES = [dynamic_length]
