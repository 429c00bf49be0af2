from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.fits import Fit


@detector(priority=80)
def fewer_steps_than_asked(fit: Fit) -> Diagnostic | None:
    made, asked = sum(fit.steps), (fit.steps_asked or 0) * len(fit.steps)
    return Diagnostic.of(fit.place, "short", made=made, asked=asked) if 0 < made < asked else None
