from collections.abc import Iterator
from typing import Any

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site, holds, within


def _only_runs_ops(site: Site, callback: cst.BaseExpression) -> bool:
    """Anything else that it does, such as logging, would happen once, where no comparison looks."""
    name = site.code(callback).removeprefix("self.")
    defined = [each for each in within(site.module, cst.FunctionDef) if each.name.value == name]
    bodies = [callback.body] if isinstance(callback, cst.Lambda) else [f.body for f in defined]
    if len(bodies) != 1 or holds(bodies[0], cst.Global, cst.Nonlocal, cst.AugAssign):
        return False
    targets = (each.target for each in within(bodies[0], cst.AssignTarget))
    calls = map(site.called, within(bodies[0], cst.Call))
    return all(isinstance(each, cst.Name) for each in targets) and all(
        each.startswith(("tf.", "keras.ops.")) for each in calls
    )


def inline_callback(site: Site) -> Iterator[Edit]:
    for call in site.calls("tf.py_function"):
        given = site.arguments(call, "func", "inp", "Tout")
        inputs: Any = given.get("inp")
        is_listed = isinstance(inputs, cst.List | cst.Tuple)
        if "func" in given and is_listed and _only_runs_ops(site, given["func"]):
            listed = [
                each.with_changes(comma=cst.MaybeSentinel.DEFAULT) for each in inputs.elements
            ]
            direct = f"{site.operand(given['func'])}({', '.join(map(site.code, listed))})"
            yield Edit(
                "Call the function itself, which needs no Python at run time.", {call: direct}
            )


REWRITES = [inline_callback]
