import numpy as np

from graphclinic.engine.observations import Op
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import TrainingStep
from graphclinic.faults.symptoms.gradients import Flow, NoGradient, UntapedModel

_ARITHMETIC = ("Mul", "AddV2", "Sub", "RealDiv", "Pow")
# Python and NumPy return a constant, which is recognized by its value when it comes back.
_FORMULAS = (np.exp, np.log, np.sqrt, np.square, np.sin, np.cos, np.tan, np.tanh, np.mean, np.sum)


def _comes_back(read: Op, step: TrainingStep, flow: Flow) -> bool:
    value = read.inputs[0]
    with np.errstate(all="ignore"):
        results = [formula(value.values) for formula in _FORMULAS]
    later = set(step.trace.ops[step.trace.ops.index(read) :])
    for op in (op for op in flow.crossed if op in later and op.type in _ARITHMETIC):
        for given in (each for each in op.inputs if step.is_constant(each) and each.values.size):
            is_telling = not np.isin(given.values, (0, 1)).all()
            alike = (each for each in results if np.shape(each) == given.shape)
            if is_telling and any(np.allclose(each, given.values, 1e-5, 0) for each in alike):
                return not np.array_equal(given.values, value.values)
    return False


@detector(priority=30)
def path_ends_in_python(lost: NoGradient) -> Diagnostic | None:
    reads = [op for op in lost.flow.read_out if op.place]
    return lost.diagnostic.at(reads[0].place) if reads and not lost.flow.reaches else None


@detector(priority=20)
def model_run_by_predict(lost: UntapedModel) -> bool:
    return lost.by_predict


@detector(priority=90)
def part_of_a_formula_in_python(step: TrainingStep) -> Diagnostic | None:
    for flow in step.flows:
        # Whoever writes `.numpy()` knows that the value leaves the tape.
        deliberate = {op.place for op in flow.read_out if op.api == "numpy"}
        for read in (op for op in flow.read_out if op.place and op.place not in deliberate):
            if (
                read.inputs[0].is_whole
                and not flow.off_tape(read)
                and _comes_back(read, step, flow)
            ):
                return Diagnostic.of(read.place, "comes_back")
    return None
