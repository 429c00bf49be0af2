from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit, Tolerance
from graphclinic.faults.editing.site import Site, method_call


def build_optimizer_early(site: Site) -> Iterator[Edit]:
    for update in site.here(cst.Call):
        optimizer = method_call(update, ["apply_gradients"])
        pairs = update.args[0].value if optimizer and update.args else None
        if not (optimizer and isinstance(pairs, cst.Call) and site.called(pairs) == "zip"):
            continue
        name, variables = site.code(optimizer), site.code(pairs.args[-1].value)
        made = [site.own_line(each) for each in site.assignments(name, site.module)]
        if len(made) == 1 and made[0] and site.function not in site.ancestors(made[0]):
            summary = "Make the optimizer's variables before the step is traced."
            build = {made[0]: f"{name}.build({variables})"}
            yield Edit(summary, after=build, tolerance=Tolerance.NEW_STATE)


REWRITES = [build_optimizer_early]
