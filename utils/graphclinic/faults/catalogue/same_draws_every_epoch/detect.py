from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.pipelines import SecondPass


@detector(priority=10)
def seeded_op_in_a_second_pass(event: SecondPass) -> Diagnostic | None:
    seeded = [op for op in event.draws if op.is_seeded]
    if event.is_cached or not seeded:
        return None
    found = Diagnostic.of(seeded[0].place, "restarts", shuffled=event.is_shuffled)
    return found.advice_if(event.is_shuffled)
