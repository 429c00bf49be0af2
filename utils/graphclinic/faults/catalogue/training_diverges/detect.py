import numpy as np

from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.numbers import BadNumber

_PRODUCTS = ("Mul", "MatMul", "Square", "SquaredDifference", "Pow", "Sum", "Mean", "Conv2D")
_HUGE = 1e17  # Its square is near the end of float32.


@detector(priority=10)
def product_of_huge_values(bad: BadNumber) -> Diagnostic | None:
    sizes = (np.abs(each.values).max(initial=0) for each in bad.op.inputs if each.is_float)
    if bad.trains and bad.op.type in _PRODUCTS and max(sizes, default=0) > _HUGE:
        return Diagnostic(None, bad.diagnostic.observations).noting("huge_inputs", size=_HUGE)
    return None
