from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import TrainingStep


@detector(priority=70)
def logits_from_a_softmax(step: TrainingStep) -> Diagnostic | None:
    for op in step.differentiated_ops:
        if op.type.endswith("SoftmaxCrossEntropyWithLogits"):
            before = step.makers.get(op.inputs[0])
            while before and before.type in ("Identity", "Reshape", "Cast"):
                before = step.makers.get(before.inputs[0])
            if before and before.type == "Softmax":
                return Diagnostic.of(op.place, "from_softmax")
    return None
