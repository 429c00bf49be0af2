from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.gradients import ROUNDING_OPS, Cut, ZeroGradient


@detector(priority=50)
def path_ends_at_rounding(cut: Cut) -> bool:
    return cut.op.type in ROUNDING_OPS


@detector(priority=20)
def zero_gradient_after_sign(zero: ZeroGradient) -> bool:
    return zero.op.type == "Sign"
