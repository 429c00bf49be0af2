from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.pipelines import SecondPass


@detector(priority=20)
def cache_after_a_random_op(event: SecondPass) -> Diagnostic | None:
    return Diagnostic.of(event.draws[0].place, "cached") if event.is_cached else None
