from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.storage import LayerSaved


@detector(priority=10)
def argument_missing_from_the_config(layer: LayerSaved) -> Diagnostic | None:
    missing = sorted(layer.given - layer.saved)
    return Diagnostic.of(layer.place, "left_out", names=missing) if missing else None
