from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site, within


def copy_argument(site: Site) -> Iterator[Edit]:
    if not (site.function and isinstance(site.function.body, cst.IndentedBlock)):
        return
    changed = [each.target for each in within(site.function, cst.AssignTarget)]
    changed += [each.target for each in within(site.function, cst.AugAssign)]
    owners = [each.value for each in changed if isinstance(each, cst.Subscript)]
    returns = within(site.function, cst.Return)
    for name in dict.fromkeys(map(site.code, owners)):
        # A caller that does not get it back may count on the change.
        handed_back = returns and all(r.value and site.code(r.value) == name for r in returns)
        if name in site.parameters() and handed_back:
            first = next(each for each in site.function.body.body if site.uses(name, each))
            summary = "Change a copy, and return that. The caller's own object stays as it was."
            yield Edit(summary, before={first: f"{name} = {name}.copy()"})


REWRITES = [copy_argument]
