from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site


def compilable_crop(site: Site) -> Iterator[Edit]:
    parameters = ("image", "boxes", "box_indices", "crop_size", "method", "extrapolation_value")
    for call in site.calls("tf.image.crop_and_resize"):
        if site.arguments(call, *parameters):
            ops = site.name_for("graphclinic.ops", "ops")
            edits: dict[cst.CSTNode, str] = {call.func: f"{ops}.crop_and_resize"}
            edits |= {
                a.keyword: "images" for a in call.args if a.keyword and a.keyword.value == "image"
            }
            yield Edit("Use Graph Clinic's crop, which the code then depends on.", edits)


REWRITES = [compilable_crop]
