from collections.abc import Iterator

from graphclinic.faults.editing.arguments import first_arguments
from graphclinic.faults.editing.edits import Choice
from graphclinic.faults.editing.site import Site


def ask_about_rounding(site: Site) -> Iterator[Choice]:
    for call, value in first_arguments(site, "tf.round", "tf.floor", "tf.ceil", "tf.sign"):
        through = f"Yes, straight through: `{value} + {site.tf}.stop_gradient({call} - {value})`."
        accept = "No: add `# graphclinic: accept rounding-cuts-gradient` to the line."
        yield Choice("Should a gradient pass the rounding?", (through, accept))


REWRITES = [ask_about_rounding]
