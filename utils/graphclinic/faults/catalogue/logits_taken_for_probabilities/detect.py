from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import TrainingStep


@detector(priority=60)
def negative_probability_is_clipped(step: TrainingStep) -> Diagnostic | None:
    """Keras clips to between epsilon and 1 - epsilon, and what it clips should be near those."""
    for op in (op for op in step.differentiated_ops if op.type == "Minimum"):
        given, bound = op.inputs
        is_keras_clip = not bound.shape and bound.is_float and 0 < 1 - float(bound.values) < 2e-7
        if not is_keras_clip or op.layer or (op.place and "clip" in op.api):
            continue
        if given.is_finite and given.values.size and given.values.min() < -0.01:
            return Diagnostic.of(None, "negative", value=float(given.values.min()))
    return None
