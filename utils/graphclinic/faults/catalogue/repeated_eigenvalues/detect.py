import numpy as np

from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import BackwardPass
from graphclinic.faults.symptoms.numbers import BadNumber

_DECOMPOSITIONS = ("SelfAdjointEigV2", "Svd")


@detector(priority=30)
def bad_decomposition(bad: BadNumber) -> bool:
    return bad.op.type in _DECOMPOSITIONS


@detector(priority=10)
def gradient_through_equal_values(call: BackwardPass) -> Diagnostic | None:
    """Vectors that share a value have no derivative, and TensorFlow puts zero in its place."""
    for step in call.trace.steps:
        if step.op.type in _DECOMPOSITIONS and step.op.outputs[0].is_whole:
            values = np.sort(step.op.outputs[0].values.real, axis=-1)
            repeated = np.diff(values, axis=-1) <= 1e-7 * np.abs(values).max(initial=0)
            if repeated.any() and any(each.values.any() for each in step.incoming[1:]):
                return Diagnostic.of(step.op.place, "equal_values", op=step.op.type)
    return None
