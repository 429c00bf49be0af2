from graphclinic.faults import syntax
from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.errors import FailedRun


@detector(priority=80, measured=False)
def constant_of_a_variable(run: FailedRun) -> bool:
    """Given a variable, tf.constant calls .numpy() itself."""
    place = run.failure.place
    if not place or run.diagnostic.fault != "numpy-method-in-graph":
        return False
    return syntax.mentions(place, "constant") and not syntax.mentions(place, "numpy")
