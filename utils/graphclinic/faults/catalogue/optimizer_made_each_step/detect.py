from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.record.watchers.tapes import OptimizersRestarted


@detector(priority=10)
def each_update_is_a_first(event: OptimizersRestarted, context: Context) -> Diagnostic:
    place = context.line_of(event.class_name) or event.place
    return Diagnostic.of(place, "restarted", optimizer=event.class_name)
