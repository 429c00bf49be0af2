from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.differences import XlaDiffers


@detector(priority=60)
def root_of_zero_with_zero_gradient(run: XlaDiffers) -> Diagnostic | None:
    """Its gradient is only finite because the eager kernel takes zero times infinity as zero."""
    for step in run.eager_gradient.steps if run.eager_gradient and run.not_finite else ():
        if step.op.type in ("Sqrt", "Rsqrt") and (step.op.inputs[0].values <= 0).any():
            return run.at(step.op)
    return None
