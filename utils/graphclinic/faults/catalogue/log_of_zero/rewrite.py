from collections.abc import Iterator

from graphclinic.faults.editing.arguments import first_arguments
from graphclinic.faults.editing.edits import Choice
from graphclinic.faults.editing.site import Site


def ask_about_log_of_zero(site: Site) -> Iterator[Choice]:
    for _, value in first_arguments(site, "tf.log"):
        floor = f"That of a floor: `{site.tf}.math.log({site.tf}.maximum({value}, 1e-7))`."
        weighted = f"Nothing, where its weight is zero: `{site.tf}.math.xlogy(weight, {value})`."
        yield Choice("What should the logarithm of zero count for?", (floor, weighted))


REWRITES = [ask_about_log_of_zero]
