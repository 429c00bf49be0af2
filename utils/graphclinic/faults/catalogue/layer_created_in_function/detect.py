from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.calls import EagerLoopStep
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=20)
def new_weights_in_a_later_step(step: EagerLoopStep) -> Diagnostic | None:
    made = [op for op in step.trace.ops if op.type == "VarHandleOp" and op.tapes and op.layer]
    return Diagnostic.of(made[0].place, "new_weights") if made and not step.is_first else None


@detector(priority=50)
def layer_made_by_the_failing_code(error: MatchedError, context: Context) -> Diagnostic | None:
    made = error.made_on_the_stack("Layer", context) or error.made_on_the_stack("Metric", context)
    return error.diagnostic.at(error.nearest(made)) if made else None
