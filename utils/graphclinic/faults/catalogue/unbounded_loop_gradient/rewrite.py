from collections.abc import Iterator

from graphclinic.faults.editing.edits import Choice
from graphclinic.faults.editing.site import Site


def ask_for_loop_bound(site: Site) -> Iterator[Choice]:
    if site.calls("tf.while_loop"):
        bound = "Pass `maximum_iterations=N` to the loop."
    else:
        options = f"{site.tf}.autograph.experimental.set_loop_options(maximum_iterations=N)"
        bound = f"Start the loop's body with `{options}`."
    question = "How many iterations can the loop need? It stops at that bound, finished or not."
    yield Choice(
        question, (bound, "Loop over a Python `range(N)`, and mask the finished iterations.")
    )


REWRITES = [ask_for_loop_bound]
