from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Choice, Edit
from graphclinic.faults.editing.site import Site, method_call, within


def variable_to_tensor(site: Site) -> Iterator[Edit | Choice]:
    for call in site.calls("tf.Variable"):
        name = site.target(site.parent(call))
        given = site.arguments(call, "initial_value", "trainable", "dtype", "name")
        if not (name.isidentifier() and "initial_value" in given and site.function):
            continue
        methods = {
            site.parent(use).attr.value
            for use in site.uses(name)
            if isinstance(site.parent(use), cst.Attribute)
        }
        is_trained = any(
            method_call(each, ["gradient", "apply_gradients", "apply", "minimize"])
            for each in within(site.function, cst.Call)
        )
        is_returned = any(
            isinstance(site.parent(use), cst.Return | cst.Element) for use in site.uses(name)
        )
        # One that is drawn, or made in a layer, was probably meant to be a weight.
        is_drawn = any("random" in site.called(each) for each in within(call, cst.Call))
        is_weight = is_drawn or site.function.name.value in ("call", "__call__")
        is_trained |= (
            site.code(given["trainable"]) != "False" if "trainable" in given else is_weight
        )
        if is_trained or is_returned or methods - {"shape", "dtype"}:
            question = f"Should `{name}` keep its value from one call to the next?"
            keep = f"Yes: move `{name} = {site.code(call)}` out of the function."
            yield Choice(
                question, (keep, "No: make it a tensor, and rebind the name to change it.")
            )
            continue
        dtype = f", {site.code(given['dtype'])}" if "dtype" in given else ""
        tensor = f"{site.tf}.convert_to_tensor({site.code(given['initial_value'])}{dtype})"
        summary = "Nothing changes or trains this value, so it is a plain tensor."
        yield Edit(summary, {call: tensor})
        yield Edit(summary, {call: f"{site.tf}.stop_gradient({tensor})"})


REWRITES = [variable_to_tensor]
