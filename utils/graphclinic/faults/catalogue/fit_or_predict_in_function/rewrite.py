from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site, method_call


def call_in_place_of_predict(site: Site) -> Iterator[Edit]:
    for call in site.here(cst.Call):
        model = method_call(call, ["predict", "predict_on_batch"])
        if model and "x" in (given := site.arguments(call, "x", "batch_size", "verbose")):
            direct = f"{site.operand(model)}({site.code(given['x'])}, training=False)"
            summary = "Call the model itself. No gradient passes here, as none passes predict."
            yield Edit(summary, {call: f"{site.tf}.stop_gradient({direct})"})


REWRITES = [call_in_place_of_predict]
