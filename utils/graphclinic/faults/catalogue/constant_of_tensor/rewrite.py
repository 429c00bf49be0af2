from collections.abc import Iterator

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site, is_number


def convert_in_place_of_constant(site: Site) -> Iterator[Edit]:
    for call in site.calls("tf.constant"):
        given = site.arguments(call, "value", "dtype")
        if "value" in given and not is_number(given["value"]):
            op = f"{site.tf}.convert_to_tensor"
            yield Edit("Convert the value, which is no constant.", {call.func: op})
            whole = f"{site.tf}.stop_gradient({site.edited(call, {call.func: op})})"
            yield Edit("Convert the value. No gradient passes here, as before.", {call: whole})


REWRITES = [convert_in_place_of_constant]
