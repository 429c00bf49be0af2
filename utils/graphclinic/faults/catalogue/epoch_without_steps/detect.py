from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.fits import Fit


@detector(priority=70)
def epoch_that_made_no_step(fit: Fit) -> Diagnostic | None:
    if 0 not in fit.steps or (fit.steps_asked and any(fit.steps)):
        return None
    return Diagnostic.of(fit.place, "empty", empty=fit.steps.count(0), epochs=len(fit.steps))
