from graphclinic.faults.rules import Context, detector
from graphclinic.faults.symptoms.errors import FailedRun


@detector(priority=70)
def keras_variable_as_argument(run: FailedRun, context: Context) -> bool:
    if run.diagnostic.fault != "numpy-method-in-graph":
        return False
    calls = context.api_calls("Keras variable as argument", run.config)
    return any(call.place == run.failure.place for call in calls)
