from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit, Tolerance
from graphclinic.faults.editing.site import Site, is_path


def _radicands(site: Site) -> Iterator[tuple[cst.CSTNode, str, str]]:
    """The node to replace, what is under its root, and its new form with a gap for that."""
    tf = site.tf
    for call in site.calls("tf.sqrt"):
        for each in site.arguments(call, "x").values():
            yield each, site.code(each), "{}"
    for power in site.here(cst.BinaryOperation):
        if isinstance(power.operator, cst.Power) and site.code(power.right) in ("0.5", ".5"):
            yield power.left, site.code(power.left), "{}"
    for call in site.calls("tf.norm", "tf.linalg.norm", "tf.reduce_std"):
        if call.args and all(
            a.keyword and a.keyword.value in ("axis", "keepdims") for a in call.args[1:]
        ):
            first = call.args[0].value
            if site.called(call) == "tf.reduce_std":
                edits = {call.func: f"{tf}.math.reduce_variance"}
            else:
                edits = {call.func: f"{tf}.reduce_sum", first: f"{tf}.square({site.code(first)})"}
            yield call, site.edited(call, edits), f"{tf}.sqrt({{}})"


def stop_gradient_at_zero(site: Site) -> Iterator[Edit]:
    """A floor such as 1e-12 would move the value. This keeps it to the last bit."""
    for node, radicand, form in _radicands(site):
        name, before = radicand, {}
        if not (is_path(node) and form == "{}"):
            if not (line := site.own_line(node)):
                continue
            name = site.fresh("squared")
            before = {line: f"{name} = {f'({radicand})' if chr(10) in radicand else radicand}"}
        tf = site.tf
        guarded = f"{tf}.where({name} == 0, {tf}.stop_gradient({name}), {name})"
        summary = "Pass no gradient where the root is taken of exactly zero. The value stays."
        yield Edit(summary, {node: form.format(guarded)}, before, tolerance=Tolerance.BAD_NUMBERS)


REWRITES = [stop_gradient_at_zero]
