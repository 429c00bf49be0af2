from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.traces import StaleTrace


@detector(priority=30)
def trainable_flag_changed(stale: StaleTrace, context: Context) -> Diagnostic | None:
    if stale.other_variables or not any(path.endswith(".trainable") for path in stale.changed):
        return None
    return stale.diagnostic.at(context.line_of("layer.trainable"))
