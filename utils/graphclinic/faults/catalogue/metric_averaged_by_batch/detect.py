from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.record.watchers.fits import Fit


@detector(priority=50)
def metric_function_returns_a_count(fit: Fit, context: Context) -> Diagnostic | None:
    for place in fit.function_metrics if max(fit.steps, default=0) > 1 else ():
        ops = context.first_trace.ops if context.first_trace else []
        own = [
            op for op in ops if op.in_metric and op.place and op.place.function == place.function
        ]
        if (
            own
            and own[-1].type == "Sum"
            and own[-1].inputs[0].shape
            and not own[-1].outputs[0].shape
        ):
            return Diagnostic.of(place, "averaged", name=place.function)
    return None
