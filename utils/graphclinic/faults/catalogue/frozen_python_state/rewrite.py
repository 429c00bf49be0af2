from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Choice, Edit, Tolerance
from graphclinic.faults.editing.site import Site, is_number, within
from graphclinic.faults.editing.variables import assigning


def _first_values(site: Site, state: cst.BaseExpression) -> list[cst.BaseExpression]:
    """Where `self.n`, `n` or `counts["n"]` gets its value outside the function."""
    path, assignments = site.code(state), within(site.module, cst.Assign)
    outside = [each for each in assignments if site.function not in site.ancestors(each)]
    if not isinstance(state, cst.Subscript):
        return [each.value for each in outside if site.target(each) == path]
    tables = [each.value for each in outside if site.target(each) == site.code(state.value)]
    key = site.code(state.slice[0]).strip("'\"")
    items = (item for table in tables for item in within(table, cst.DictElement))
    return [item.value for item in items if site.code(item.key).strip("'\"") == key]


def _is_private(site: Site, state: cst.BaseExpression) -> bool:
    """Any other code that knows it does not expect a variable."""
    root = state.value if isinstance(state, cst.Subscript) else state
    word = site.code(root).rpartition(".")[2]
    mentions = [each for each in within(site.module, cst.Name) if each.value == word]
    return sum(site.function not in site.ancestors(each) for each in mentions) == 1


def _assignments_to(site: Site, path: str) -> dict[cst.CSTNode, str]:
    changes = (each for each in site.nearby(cst.AugAssign) if site.code(each.target) == path)
    edits: dict[cst.CSTNode, str] = {each: assigning(site, each) for each in changes}
    return edits | {e: f"{path}.assign({site.code(e.value)})" for e in site.assignments(path)}


def number_to_variable(site: Site) -> Iterator[Edit | Choice]:
    for change in site.here(cst.AugAssign) if site.function else ():
        state, firsts = change.target, _first_values(site, change.target)
        if len(firsts) != 1 or not (is_number(firsts[0]) and _is_private(site, state)):
            continue
        edits = _assignments_to(site, site.code(state))
        tf, first = site.tf, site.code(firsts[0])
        is_whole = is_number(firsts[0], cst.Integer)
        for dtype in ("int64", "float32", "float64") if is_whole else ("float32", "float64"):
            made = f"{tf}.Variable({first}, dtype={tf}.{dtype}, trainable=False)"
            tolerance = Tolerance.NEW_STATE | (
                Tolerance.WHOLE_NUMBERS if is_whole else Tolerance.NONE
            )
            if dtype == "int64" or not is_whole or not is_number(change.value, cst.Integer):
                yield Edit(
                    "Keep the state in a variable.", {**edits, firsts[0]: made}, tolerance=tolerance
                )


def tensor_to_variable(site: Site) -> Iterator[Edit]:
    """A tensor that is kept outside the function, and bound anew in it."""
    changes: list[cst.Assign | cst.AugAssign] = [*site.here(cst.Assign), *site.here(cst.AugAssign)]
    for change in changes if site.function else ():
        state = change.target if isinstance(change, cst.AugAssign) else change.targets[0].target
        path, firsts = site.code(state), _first_values(site, state)
        if len(firsts) != 1 or not _is_private(site, state):
            continue
        kind = site.called(firsts[0])
        if kind == "tf.Variable" or not kind.startswith("tf."):
            continue
        edits = _assignments_to(site, path)
        edits[firsts[0]] = f"{site.tf}.Variable({site.code(firsts[0])}, trainable=False)"
        yield Edit("Keep the state in a variable.", edits, tolerance=Tolerance.NEW_STATE)


REWRITES = [number_to_variable, tensor_to_variable]
