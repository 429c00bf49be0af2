from collections.abc import Iterator

from graphclinic.engine.observations import Trace
from graphclinic.errortext import Place
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import TrainingStep
from graphclinic.record.watchers.pipelines import StageTraced


def _constant_keys(trace: Trace) -> Iterator[tuple[Place | None, bytes]]:
    """The seeds on the tape that come neither from a variable nor from an argument."""
    for op in trace.ops:
        if op.type.endswith("KeyCounter") and op.tapes and op.is_users:
            ops, tensors = trace.ancestors(op, op.inputs)
            if tensors.isdisjoint(trace.arguments) and not any(each.reads_state for each in ops):
                yield op.place, op.inputs[0].values.tobytes()


@detector(priority=40)
def same_key_in_two_steps(step: TrainingStep) -> Diagnostic | None:
    """An initializer has a constant seed too, but it only draws in the first step."""
    # A Python number among the arguments may be the seed, and differ in the caller's next call.
    if not (step.flows and step.previous) or step.trace.takes_python_integers:
        return None
    before = set(_constant_keys(step.previous))
    again = (place for place, key in _constant_keys(step.trace) if (place, key) in before)
    return next((Diagnostic.of(place, "same_in_each_step") for place in again), None)


@detector(priority=20)
def constant_key_in_a_pipeline(stage: StageTraced) -> Diagnostic | None:
    return Diagnostic.of(stage.fixed_keys[0], "constant_seed") if stage.fixed_keys else None
