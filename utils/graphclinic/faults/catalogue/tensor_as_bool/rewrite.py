from collections.abc import Iterator

from graphclinic.faults.catalogue.branch_in_keras_call.rewrite import branch_with_cond
from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site


def extreme_with_op(site: Site) -> Iterator[Edit]:
    pairs = [call for call in site.calls("min", "max") if len(site.arguments(call, "a", "b")) == 2]
    if ops := {call.func: f"{site.tf}.{site.called(call)}imum" for call in pairs}:
        yield Edit("Take the extreme with an op.", ops)


REWRITES = [branch_with_cond, extreme_with_op]
