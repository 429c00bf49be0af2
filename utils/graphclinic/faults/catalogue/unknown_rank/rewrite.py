from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit
from graphclinic.faults.editing.site import Site


def decode_still_image(site: Site) -> Iterator[Edit]:
    for call in site.calls("tf.io.decode_image", "tf.image.decode_image", nearby=True):
        if site.arguments(call, "contents", "channels", "dtype"):
            given = (each.with_changes(comma=cst.MaybeSentinel.DEFAULT) for each in call.args)
            arguments = ", ".join([*map(site.code, given), "expand_animations=False"])
            summary = (
                "Decode one still image, whose rank is known. Of a GIF, that is its first frame."
            )
            yield Edit(summary, {call: f"{site.code(call.func)}({arguments})"})


REWRITES = [decode_still_image]
