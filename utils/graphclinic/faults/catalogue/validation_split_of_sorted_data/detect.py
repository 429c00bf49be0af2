from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.fits import Fit

_FEWEST_IN_A_CLASS = 5


@detector(priority=10)
def split_of_labels_sorted_by_class(fit: Fit) -> Diagnostic | None:
    sizes = fit.class_sizes
    if len(sizes) < 2 or min(sizes) < _FEWEST_IN_A_CLASS or "crossentropy" not in fit.loss.lower():
        return None
    return Diagnostic.of(fit.place, "sorted", classes=len(sizes), share=fit.validation_split)
