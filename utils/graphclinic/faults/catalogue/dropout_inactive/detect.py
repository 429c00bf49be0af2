from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import TrainingStep


@detector(priority=50)
def dropout_never_told_to_train(step: TrainingStep) -> Diagnostic | None:
    flows = [flow for flow in step.flows if flow.derivative.is_variable]
    for event in step.trace.events_of("idle dropout"):
        # Dropout on a model's input comes before every variable, but feeds an op that is trained.
        if any(event.tensors[0] in op.inputs for flow in flows for op in flow.crossed):
            return Diagnostic.of(event.place, "idle")
    return None
