from collections.abc import Iterator

from graphclinic.faults.editing.edits import Choice
from graphclinic.faults.editing.site import Site


def ask_for_the_range(site: Site) -> Iterator[Choice]:
    """Either repair changes the result, and later lines may depend on its range."""
    yield Choice(
        "What should happen to a result that is below 0 or above 255?",
        (
            f"To keep it, cast each operand first with {site.tf}.cast(..., {site.tf}.float32).",
            "To keep valid pixels, cast each operand first, and then limit the result with "
            f"{site.tf}.clip_by_value(..., 0, 255).",
        ),
    )


REWRITES = [ask_for_the_range]
