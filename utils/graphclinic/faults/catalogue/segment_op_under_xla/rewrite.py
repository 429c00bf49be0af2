from collections.abc import Iterator

from graphclinic.faults.editing.edits import Choice
from graphclinic.faults.editing.site import Site


def ask_for_segment_count(site: Site) -> Iterator[Choice]:
    for kind in ("sum", "mean", "max", "min", "prod"):
        if site.calls(f"tf.segment_{kind}"):
            fixed = f"Write `{site.tf}.math.unsorted_segment_{kind}(data, ids, N)`."
            yield Choice(
                "How many segments can there be? The result gets that many rows.", (fixed,)
            )


REWRITES = [ask_for_segment_count]
