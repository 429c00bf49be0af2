from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.gradients import Cut, UntapedModel


@detector(priority=90)
def gradient_taken_off_the_tape(cut: Cut) -> Diagnostic | None:
    if cut.off_tape and cut.op.asked_at:
        return Diagnostic(cut.op.asked_at, cut.diagnostic.observations).noting("not_recorded")
    return None


@detector(priority=10)
def op_off_the_tape(cut: Cut) -> bool:
    return cut.off_tape


@detector(priority=10)
def model_called_off_the_tape(lost: UntapedModel) -> bool:
    return not lost.by_predict
