from graphclinic.faults.rules import Context, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=50)
def eager_gradient_is_none(error: MatchedError, context: Context) -> bool:
    trace = context.first_trace
    return trace is not None and any(d.own and d.gradient is None for d in trace.derivatives)
