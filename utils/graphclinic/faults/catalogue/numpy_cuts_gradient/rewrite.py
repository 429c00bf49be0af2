from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit, Tolerance
from graphclinic.faults.editing.numpy_calls import (
    FUNCTIONS,
    KEEPS_NUMPY,
    callers,
    for_tensors_only,
    is_returned_to_others,
    ops_for_numpy,
    outermost,
)
from graphclinic.faults.editing.site import Site, is_number


def numpy_to_differentiable_op(site: Site) -> Iterator[Edit]:
    ops = ops_for_numpy(site)
    if ops and not is_returned_to_others(site):
        summary = "Stay in TensorFlow, so that the gradient passes."
        yield Edit(summary, ops, tolerance=Tolerance.LOST_GRADIENTS)
    if callers(site) and (both := for_tensors_only(site, outermost(site, ops))):
        summary = f"{KEEPS_NUMPY} The gradient then passes."
        yield Edit(summary, both, tolerance=Tolerance.LOST_GRADIENTS)


def math_to_differentiable_op(site: Site) -> Iterator[Edit]:
    """The same, for the `math` module."""
    ops: dict[cst.CSTNode, str] = {}
    for call in site.here(cst.Call):
        module, _, name = site.called(call).partition(".")
        given = [*site.arguments(call, "x", "y").values()]
        if module != "math" or all(map(is_number, given)):
            continue
        if name == "pow" and len(given) == 2:  # which also serves a caller with plain numbers
            ops[call] = " ** ".join(map(site.operand, given))
        elif name in FUNCTIONS and len(given) == 1:
            ops[call.func] = f"{site.tf}.{FUNCTIONS[name]}"
    if ops:
        summary = "Keep the number a tensor, so that the gradient passes."
        yield Edit(summary, ops, tolerance=Tolerance.LOST_GRADIENTS)


REWRITES = [numpy_to_differentiable_op, math_to_differentiable_op]
