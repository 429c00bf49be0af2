from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.record.watchers.fits import Fit


@detector(priority=20)
def regularizer_that_no_weight_has(fit: Fit, context: Context) -> Diagnostic | None:
    if not fit.idle_regularizers:
        return None
    place = context.line_of("layer.kernel_regularizer") or fit.place
    return Diagnostic.of(place, "idle", layer=fit.idle_regularizers[0])
