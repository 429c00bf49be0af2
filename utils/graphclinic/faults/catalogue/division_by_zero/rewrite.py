from collections.abc import Iterator

from graphclinic.faults.editing.edits import Choice
from graphclinic.faults.editing.site import Site


def ask_about_division_by_zero(site: Site) -> Iterator[Choice]:
    zero = f"Zero: `{site.tf}.math.divide_no_nan(a, b)`."
    small = f"What a small divisor gives: `a / {site.tf}.maximum(b, 1e-7)`, if b is never negative."
    yield Choice("What should a division by zero give?", (zero, small))


REWRITES = [ask_about_division_by_zero]
