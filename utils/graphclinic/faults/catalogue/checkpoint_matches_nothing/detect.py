from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.storage import CheckpointRestored


@detector(priority=10)
def no_name_is_in_the_file(event: CheckpointRestored) -> Diagnostic | None:
    if not event.attached or event.attached & event.saved:
        return None
    asked, saved = sorted(event.attached), sorted(event.saved - {"save_counter"})
    return Diagnostic.of(event.place, "no_match", asked=asked, saved=saved)
