"""The worker's task: find out whether an integer input is data, which can take any value.

An index, a size or a loop bound cannot. At the limit of its type, it would make the function
raise, run for hours or use all memory. So the input is moved in steps, and the search stops at the
first step that makes the function fail or do much more work.
"""

import math
import tracemalloc
from dataclasses import dataclass, replace
from typing import Any

from graphclinic.engine.harness import Harness
from graphclinic.engine.lines import call_as_written, following_lines
from graphclinic.engine.modes import RunConfig
from graphclinic.engine.subject import Subject
from graphclinic.repair.proof import arguments
from graphclinic.repair.proof.variations import Variation

_STEPS = tuple(2**bits for bits in (5, 8, 11, 14, 18, 22, 26, 30, 40))
_GROWTH = 4  # Other data may select other branches and rows, so the work can vary this much.


class _TooMuchWork(BaseException):
    """This is no Exception, so that the user's `except` clauses let it through."""


@dataclass
class _Work:
    lines: float = 0  # Lines of the user's code that ran.
    entries: float = 0  # The size of the largest tensor.
    memory: float = 0  # Bytes that Python and NumPy allocated.


def _measure(packed: bytes, config: RunConfig, budget: _Work) -> _Work:
    """Run the function once. Raises _TooMuchWork if it exceeds the budget."""
    harness, work = Harness(Subject(packed), config), _Work()

    def note_line(*_: Any) -> None:
        work.lines += 1
        if work.lines > budget.lines:
            raise _TooMuchWork

    def note_op(kind: str, inputs: list[Any], outputs: list[Any], graph: Any) -> None:
        work.entries = max([work.entries, *(each.shape.num_elements() or 0 for each in outputs)])

    harness.on_op = note_op
    tracemalloc.start()
    try:
        with following_lines(note_line):
            call_as_written(harness, harness.subject.calls)
    finally:
        work.memory = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    if work.entries > budget.entries or work.memory > budget.memory:
        raise _TooMuchWork
    return work


def is_data(packed: bytes, config: RunConfig, limit: Variation) -> bool:
    """Whether the function runs, with about the same work, all the way towards this limit."""
    dtype = arguments.integer_inputs(Subject(packed))[limit.integer].dtype
    largest = 1 if dtype.is_bool else dtype.max
    try:
        given = _measure(packed, config, _Work(math.inf, math.inf, math.inf))
        budget = _Work(
            _GROWTH * given.lines + 100,
            _GROWTH * given.entries + 100,
            _GROWTH * given.memory + 2**22,
        )
        for step in sorted({min(step, largest) for step in _STEPS}):
            change = replace(limit, magnitude=step)
            _measure(packed, replace(config, change=change), budget)
    except (Exception, SystemExit, _TooMuchWork):
        return False
    return True
