from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.shuffles import ReshuffleUsed


@detector(priority=10)
def cache_after_a_shuffle(shuffle: ReshuffleUsed) -> Diagnostic | None:
    if shuffle.place and shuffle.of_kind("cache"):
        return Diagnostic.of(shuffle.place, "cached").advice_if(True)
    return None
