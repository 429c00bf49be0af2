from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.traces import ManyKerasSteps


@detector(priority=20)
def same_settings_compiled_again(steps: ManyKerasSteps) -> Diagnostic | None:
    first = steps.parts[0]
    if first.compiled is None or any(part.compiled != first.compiled for part in steps.parts):
        return None
    place = steps.parts[-1].compiled_at or first.place
    return Diagnostic.of(place, "again", count=len(steps.parts), seconds=steps.seconds)
