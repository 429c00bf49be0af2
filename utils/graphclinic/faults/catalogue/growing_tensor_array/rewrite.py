from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.loops import iterations_of, loop_around
from graphclinic.faults.editing.site import Site, method_call


def fixed_size_array(site: Site) -> Iterator[Edit]:
    for made in site.calls("tf.TensorArray", nearby=True):
        name = site.target(site.parent(made))
        writes = [
            call
            for call in site.nearby(cst.Call)
            if (array := method_call(call, ["write"])) and site.code(array) == name
        ]
        if len(writes) != 1 or not writes[0].args:
            continue
        iterations = iterations_of(site, loop_around(site, site.parent(writes[0])))
        given = site.arguments(
            made, "dtype", "size", "dynamic_size", "clear_after_read", "element_shape"
        )
        if (
            iterations
            and given
            and site.code(writes[0].args[0].value) in (iterations[1], f"{name}.size()")
        ):
            others = [
                f"{k}={site.code(given[k])}"
                for k in ("clear_after_read", "element_shape")
                if k in given
            ]
            arguments = ", ".join([site.code(given["dtype"]), f"size={iterations[0]}", *others])
            edits = {
                made: f"{site.code(made.func)}({arguments})",
                writes[0].args[0].value: iterations[1],
            }
            yield Edit("Make the array at its final size.", edits)


REWRITES = [fixed_size_array]
