from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.traces import ManyKerasSteps


@detector(priority=10)
def same_weights_traced_again(steps: ManyKerasSteps) -> Diagnostic | None:
    """The folds of a search and the members of an ensemble have weights of their own."""
    first = steps.parts[0]
    if (
        first.trains
        or first.weights is None
        or any(p.weights != first.weights for p in steps.parts)
    ):
        return None
    return Diagnostic.of(first.place, "again", count=len(steps.parts), seconds=steps.seconds)
