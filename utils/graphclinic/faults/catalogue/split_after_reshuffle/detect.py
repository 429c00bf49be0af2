from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.shuffles import ReshuffleUsed


@detector(priority=30)
def parts_taken_by_position(shuffle: ReshuffleUsed) -> Diagnostic | None:
    taken = {(use.dataset, use.number) for use in shuffle.of_kind("take") if use.number}
    is_cut = any((use.dataset, use.number) in taken for use in shuffle.of_kind("skip"))
    shards = {use.number for use in shuffle.of_kind("shard")}
    filters = {use.place for use in shuffle.of_kind("filter")}
    if shuffle.place and (is_cut or len(shards) + len(filters) > 1):
        return Diagnostic.of(shuffle.place, "split")
    return None
