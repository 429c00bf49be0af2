from collections.abc import Iterator

from graphclinic.faults.catalogue.list_indexed_by_tensor.rewrite import table_as_tensor
from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.numpy_calls import (
    KEEPS_NUMPY,
    for_tensors_only,
    is_returned_to_others,
    ops_for_numpy,
    outermost,
    widened_first,
)
from graphclinic.faults.editing.site import Site

_NO_GRADIENT = "Stay in TensorFlow. No gradient passes here, as none passed NumPy."


def numpy_to_op(site: Site) -> Iterator[Edit]:
    ops = ops_for_numpy(site)
    forms = outermost(site, ops)
    constant = {call: f"{site.tf}.stop_gradient({form})" for call, form in forms.items()}
    if ops and not is_returned_to_others(site):
        yield Edit("Stay in TensorFlow, in place of NumPy.", ops)
        yield Edit(_NO_GRADIENT, constant)
        if sums := {c: form for c in forms if (form := widened_first(site, c))}:
            wide = {call: f"{site.tf}.stop_gradient({form})" for call, form in sums.items()}
            yield Edit(_NO_GRADIENT, constant | wide)
    if both := for_tensors_only(site, constant):
        yield Edit(f"{KEEPS_NUMPY} No gradient passes here, as none passed NumPy.", both)


REWRITES = [table_as_tensor, numpy_to_op]
