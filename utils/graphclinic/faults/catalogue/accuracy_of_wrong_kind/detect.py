from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.record.watchers.fits import Fit


@detector(priority=30)
def accuracy_does_not_suit_the_loss(fit: Fit, context: Context) -> Diagnostic | None:
    loss = fit.loss.lower()
    if "Accuracy" in fit.metric_classes and "crossentropy" in loss:
        return Diagnostic.of(context.line_of("Accuracy") or fit.place, "given_scores")
    if "CategoricalAccuracy" in fit.metric_classes and loss.startswith("sparse"):
        return Diagnostic.of(context.line_of("CategoricalAccuracy") or fit.place, "given_numbers")
    return None
