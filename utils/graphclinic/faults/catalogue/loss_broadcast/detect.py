from graphclinic.engine.observations import Tensor
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import TrainingStep

_KEEP_SHAPE = ("Cast", "Identity", "Mul", "AddV2", "RealDiv", "Neg")


def _was_given_an_axis(tensor: Tensor, step: TrainingStep) -> bool:
    while (op := step.makers.get(tensor)) and op.type in _KEEP_SHAPE:
        tensor = max(op.inputs, key=lambda each: len(each.shape))
    return op is not None and not op.layer and op.type not in ("MatMul", "BiasAdd")


@detector(priority=80)
def vector_meets_column(step: TrainingStep) -> Diagnostic | None:
    for op in (op for op in step.differentiated_ops if op.place and not op.layer):
        if op.type not in ("Sub", "SquaredDifference", "Mul", "AddV2", "RealDiv") or op.in_metric:
            continue
        flat, column = sorted(op.inputs, key=lambda each: len(each.shape))
        is_square = len(flat.shape) == 1 and flat.shape[0] > 1 and column.shape == (*flat.shape, 1)
        # Code that wants all pairs says so, by adding the axis itself.
        if is_square and not _was_given_an_axis(column, step):
            return Diagnostic.of(op.place, "broadcast", rows=flat.shape[0])
    return None
