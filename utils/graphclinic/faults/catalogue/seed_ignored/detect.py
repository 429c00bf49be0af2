from graphclinic.engine.modes import Mode
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.differences import DrawsDiffer


@detector(priority=20)
def seeded_op_under_xla(draws: DrawsDiffer) -> Diagnostic | None:
    if draws.mode is not Mode.XLA or not draws.seeded:
        return None
    for event in draws.trace.events_of("op seed") if draws.trace else ():
        if event.place:
            return Diagnostic.of(event.place, "other_numbers")
    # A global seed asks for no numbers in particular.
    return Diagnostic.of(draws.seeded[0].place, "other_numbers").noting("fair").advice_if(True)
