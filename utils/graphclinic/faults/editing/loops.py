"""Collecting values in a loop."""

import libcst as cst

from graphclinic.faults.editing.site import Site, holds


def iterations_of(site: Site, loop: cst.CSTNode) -> tuple[str, str] | None:
    """The `n` and the `i` of `for i in tf.range(n)`. None if an iteration may end early."""
    if not (isinstance(loop, cst.For) and isinstance(loop.target, cst.Name)):
        return None
    leaves_early = holds(loop, cst.Break, cst.Continue, cst.Return)
    counter = loop.target.value
    if leaves_early or site.assignments(counter, loop) or not isinstance(loop.iter, cst.Call):
        return None
    if site.called(loop.iter) in ("tf.range", "range") and len(loop.iter.args) == 1:
        return site.code(loop.iter.args[0].value), counter
    return None


def loop_around(site: Site, statement: cst.CSTNode) -> cst.CSTNode:
    """What holds the statement's block. In an `if`, that is no loop."""
    return site.parent(site.parent(site.parent(statement)))
