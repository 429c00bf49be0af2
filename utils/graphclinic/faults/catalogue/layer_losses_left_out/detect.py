from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import TrainingStep


@detector(priority=30)
def losses_are_never_read(step: TrainingStep) -> Diagnostic | None:
    trace = step.trace
    if trace.events_of("losses read") or not trace.complete:
        return None
    trained = {d.source: d.place for d in trace.derivatives if d.own and d.gradient and d.place}
    for event in trace.events_of("layer loss"):
        if trained and (not event.tensors or trained.keys() & event.tensors):
            return Diagnostic.of(next(iter(trained.values())), "never_read")
    return None
