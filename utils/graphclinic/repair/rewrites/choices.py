"""Faults whose repair changes the numbers, in a way that only the author can choose."""

from collections.abc import Iterator

from graphclinic.repair.rewrites.site import Site
from graphclinic.repair.rewrites.table import Choice, rewrites


def _first_arguments(site: Site, *names: str) -> list[tuple[str, str]]:
    calls = (call for call in site.calls(*names) if call.args)
    return [(site.code(call), site.operand(call.args[0].value)) for call in calls][:1]


@rewrites("unbounded-loop-gradient")
def ask_for_loop_bound(site: Site) -> Iterator[Choice]:
    if site.calls("tf.while_loop"):
        bound = "Pass `maximum_iterations=N` to the loop."
    else:
        options = f"{site.tf}.autograph.experimental.set_loop_options(maximum_iterations=N)"
        bound = f"Start the loop's body with `{options}`."
    question = "How many turns can the loop need? It stops at that bound, finished or not."
    yield Choice(question, (bound, "Loop over a Python `range(N)`, and mask the finished turns."))


@rewrites("rounding-cuts-gradient")
def ask_about_rounding(site: Site) -> Iterator[Choice]:
    for call, value in _first_arguments(site, "tf.round", "tf.floor", "tf.ceil", "tf.sign"):
        through = f"Yes, straight through: `{value} + {site.tf}.stop_gradient({call} - {value})`."
        accept = "No: add `# graphclinic: accept rounding-cuts-gradient` to the line."
        yield Choice("Should a gradient pass the rounding?", (through, accept))


@rewrites("log-of-zero")
def ask_about_log_of_zero(site: Site) -> Iterator[Choice]:
    for _, value in _first_arguments(site, "tf.log"):
        floor = f"That of a floor: `{site.tf}.math.log({site.tf}.maximum({value}, 1e-7))`."
        weighted = f"Nothing, where its weight is zero: `{site.tf}.math.xlogy(weight, {value})`."
        yield Choice("What should the logarithm of zero count for?", (floor, weighted))


@rewrites("division-by-zero")
def ask_about_division_by_zero(site: Site) -> Iterator[Choice]:
    zero = f"Zero: `{site.tf}.math.divide_no_nan(a, b)`."
    small = f"What a small divisor gives: `a / {site.tf}.maximum(b, 1e-7)`, if b is never negative."
    yield Choice("What should a division by zero give?", (zero, small))


@rewrites("segment-op-under-xla")
def ask_for_segment_count(site: Site) -> Iterator[Choice]:
    for kind in ("sum", "mean", "max", "min", "prod"):
        if site.calls(f"tf.segment_{kind}"):
            fixed = f"Write `{site.tf}.math.unsorted_segment_{kind}(data, ids, N)`."
            yield Choice(
                "How many segments can there be? The result gets that many rows.", (fixed,)
            )
