from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.shuffles import ZipFitted


@detector(priority=10)
def sides_of_a_zip_move_differently(event: ZipFitted) -> Diagnostic | None:
    if event.share_a_reshuffle or not event.have_same_seeds:
        return Diagnostic.of(event.place, "apart")
    return None
