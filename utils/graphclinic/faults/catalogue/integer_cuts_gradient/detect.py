from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.gradients import Cut, NoGradient, blocks_gradient


@detector(priority=30)
def path_ends_at_integers(cut: Cut) -> bool:
    makes_no_float = not any(output.is_float for output in cut.op.outputs)
    return makes_no_float or not blocks_gradient(cut.op, cut.off_tape)


@detector(priority=60)
def source_is_an_integer(lost: NoGradient) -> bool:
    return not lost.flow.derivative.is_float
