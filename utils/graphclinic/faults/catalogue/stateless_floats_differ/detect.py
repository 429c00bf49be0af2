from graphclinic.engine.modes import Mode
from graphclinic.engine.observations import Op
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.differences import DrawsDiffer

_FLOAT_DRAWS = ("StatelessRandom", "StatelessTruncated", "StatelessParam", "StatelessMultinomial")


def _differs_under_xla(op: Op) -> bool:
    if op.type.endswith("KeyCounter"):  # XLA makes another key of a negative or a 64-bit seed.
        return bool((op.inputs[0].values >> 31).any())
    return op.type.startswith(_FLOAT_DRAWS) and "Int" not in op.type and "Alg" not in op.type


@detector(priority=10)
def fixed_key_under_xla(draws: DrawsDiffer) -> Diagnostic | None:
    if not (draws.trace and draws.mode is Mode.XLA):
        return None
    for op in draws.trace.ops:
        if op.is_users and _differs_under_xla(op):
            key = (tensor for tensor in op.inputs[1:] or op.inputs if not tensor.is_float)
            if not any(each.reads_state for each in draws.trace.ancestors(op, key)[0]):
                return Diagnostic.of(op.place, "other_numbers")
    return None
