import builtins
from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Choice, Edit, Tolerance
from graphclinic.faults.editing.site import Site, holds, names_in, within


def _is_made_once_a_call(site: Site, call: cst.Call) -> bool:
    """A helper that is used twice, or a loop, may mean a new one each time."""
    function = site.function
    loops = holds(function, cst.For, cst.While)
    is_nested = site.around(site.parent(function), cst.FunctionDef)
    line = site.own_line(call)
    is_plain = line and site.parent(line) is function.body
    return bool(
        is_plain and not (loops or is_nested or site.uses(function.name.value, site.module)[2:])
    )


def create_once(site: Site) -> Iterator[Edit | Choice]:
    function = site.function
    kinds = ("keras.layers.", "keras.optimizers.", "tf.optimizers.")
    for call in site.nearby(cst.Call) if function else ():
        kind = site.called(call).rpartition(".")[2]
        if not (site.called(call).startswith(kinds) and kind[0].isupper()):
            continue
        local = site.local_names()
        if not _is_made_once_a_call(site, call) or local & {n.value for n in names_in(call)}:
            continue
        assigned = site.target(site.parent(call))
        is_named = assigned.isidentifier() and len(site.assignments(assigned)) == 1
        is_free = is_named and len(site.uses(assigned, site.module)) == len(site.uses(assigned))
        name = assigned if is_free and not hasattr(builtins, assigned) else site.fresh(kind.lower())
        summary = f"Make the {kind} once, so that it keeps its variables from call to call."
        tolerance = Tolerance.NEW_STATE | Tolerance.FIRST_CALL
        owner = site.around(function, cst.ClassDef)
        if owner is None:
            edits = {site.own_line(call): ""} if name == assigned else {call: name}
            yield Edit(
                summary, edits, {function: f"{name} = {site.code(call)}"}, tolerance=tolerance
            )  # type: ignore[dict-item]
            continue
        for setup in within(owner, cst.FunctionDef):
            if setup.name.value == "__init__" and isinstance(setup.body, cst.IndentedBlock):
                name = f"self.{site.fresh(kind.lower())}"
                made = {setup.body.body[-1]: f"{name} = {site.code(call)}"}
                yield Edit(summary, {call: name}, after=made, tolerance=tolerance)


REWRITES = [create_once]
