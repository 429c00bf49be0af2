from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.fits import Fit


@detector(priority=40)
def metric_has_values_as_an_epoch_begins(fit: Fit) -> Diagnostic | None:
    if fit.model and fit.metrics_not_reset:
        return Diagnostic.of(fit.model, "not_reset", name=fit.metrics_not_reset[0])
    return None
