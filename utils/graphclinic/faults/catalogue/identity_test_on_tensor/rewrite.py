from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site


def flag_by_value(site: Site) -> Iterator[Edit]:
    for each in site.here(cst.Comparison):
        flag, (test, *more) = site.code(each.left), each.comparisons
        constant = site.code(test.comparator)
        if more or not isinstance(test.operator, cst.Is | cst.IsNot):
            continue
        # `None is False` is not `not None`, so the flag must never be None.
        sets_it = [a for a in site.nearby(cst.Assign) if site.uses(flag, a.targets[0])]
        is_flag = sets_it and not any(site.uses("None", a) for a in sets_it)
        if is_flag and constant in ("True", "False") and flag not in site.parameters():
            is_plain = (constant == "True") == isinstance(test.operator, cst.Is)
            yield Edit("Test the flag's value.", {each: flag if is_plain else f"not {flag}"})


REWRITES = [flag_by_value]
