"""Ops that XLA lacks, and that have a twin which it compiles."""

from collections.abc import Iterator

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site


def drop_in_edits(site: Site, native: str, *parameters: str) -> Iterator[Edit]:
    """One that has the name and the parameters of TensorFlow's."""
    name = native.rpartition(".")[2]
    for call in site.calls(native):
        if site.arguments(call, *parameters):
            ours = f"{site.name_for('graphclinic.ops', 'ops')}.{name}"
            yield Edit(
                f"Use Graph Clinic's {name}, which the code then depends on.", {call.func: ours}
            )


def resize_edits(site: Site, method: str, constant: str) -> Iterator[Edit]:
    for call in site.calls("tf.image.resize"):
        given = site.arguments(call, "images", "size", "method")
        written = site.code(given["method"]).strip("'\"") if len(given) == 3 else ""
        if written == method or written.endswith(f"ResizeMethod.{constant}"):
            ours = f"{site.name_for('graphclinic.ops', 'ops')}.resize_{method}"
            code = f"{ours}({site.code(given['images'])}, {site.code(given['size'])})"
            yield Edit("Use Graph Clinic's resize, which the code then depends on.", {call: code})
