from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.record.watchers.fits import Fit


@detector(priority=60)
def monitored_name_is_not_in_the_logs(fit: Fit, context: Context) -> Diagnostic | None:
    for name, callback in fit.monitored.items():
        if fit.logged and name not in fit.logged:
            place = context.line_of(callback) or fit.place
            return Diagnostic.of(place, "not_logged", name=name, logged=fit.logged)
    return None
