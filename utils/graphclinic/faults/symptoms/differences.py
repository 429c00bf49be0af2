"""Two runs of one function, side by side."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphclinic.engine.modes import Mode
from graphclinic.engine.observations import LOOPS, Failure, GraphOp, Op, Run, Trace
from graphclinic.faults.diagnostics import Diagnostic


def changing_state(run: Run) -> list[str]:
    """What the last call changed in Python, though its arguments were those of the one before."""
    if len(run.calls) < 2:
        return []
    first, second = (call.python_state for call in run.calls[-2:])
    return [path for path, value in second.items() if path in first and first[path] != value]


def is_static(shape: Any) -> bool:
    return shape is not None and None not in shape


@dataclass(frozen=True)
class GraphAgrees:
    """The results are right, but Python's state may be left behind."""

    eager: Run
    graph: Run


@dataclass(frozen=True)
class _Difference:
    seen: Diagnostic  # what differs, without a line
    find_departure: Callable[[], GraphOp | None]

    @cached_property
    def departure(self) -> GraphOp | None:
        """The first op whose output differs. Finding it takes further runs."""
        return self.find_departure()

    @property
    def diagnostic(self) -> Diagnostic:
        if not (op := self.departure):
            return self.seen
        return self.at(op).noting("first_differing_op", op=op.type)

    def at(self, op: Op | GraphOp) -> Diagnostic:
        return self.seen.at(op.place).in_layer(op.layer)


@dataclass(frozen=True)
class GraphDiffers(_Difference):
    eager: Run
    graph: Run

    @cached_property
    def frozen_at(self) -> Op | None:
        """The first op to which Python hands another value on the second eager call."""
        first, second = (call.trace for call in self.eager.calls[-2:])
        if not (first and second):
            return None
        made = {output for op in [*first.ops, *second.ops] for output in op.outputs}
        own = ([op for op in t.ops if op.place and not op.backward] for t in (first, second))
        for left, right in zip(*own, strict=False):
            if (left.type, left.place) != (right.type, right.place):
                return right
            for old, new in zip(left.inputs, right.inputs, strict=False):
                if new not in made and not np.array_equal(old.values, new.values, new.is_float):
                    return right
        return None

    def unconnected(self, source_type: str) -> Diagnostic | None:
        """A gradient that is None in the graph, whose source is an op of this type."""
        for label, place, op_type in self.graph.unconnected:
            if op_type.endswith(source_type):
                return Diagnostic.of(place, "none_as_a_graph", label=label)
        return None


@dataclass(frozen=True)
class XlaDiffers(_Difference):
    ops: Sequence[GraphOp]
    not_finite: bool = False
    eager_gradient: Trace | None = None

    @property
    def slices(self) -> list[GraphOp]:
        return [op for op in self.ops if op.type in ("StridedSlice", "Slice")]

    def blame(self, suspects: Iterable[GraphOp], anywhere: bool = False) -> Diagnostic | None:
        """The first suspect that is, or holds, the op at which the runs start to differ."""
        for op in suspects:
            first = self.departure
            there = first is None or op.root == first.root or (op.place and op.place == first.place)
            # A list is made before the loop that fills it, and shows its faults when it is stacked.
            through_list = first and first.type.startswith(("TensorList", *LOOPS))
            if (there or (through_list and (anywhere or op.root != op.name))) and not op.backward:
                return self.at(op)
        return None


@dataclass(frozen=True)
class DrawsDiffer:
    """Random numbers that a seed or a key has fixed, and that still differ between the modes."""

    mode: Mode
    ops: list[GraphOp]  # of the graph
    trace: Trace | None  # of the last eager call, since the first may draw a layer's weights

    @property
    def seeded(self) -> list[GraphOp]:
        return [op for op in self.ops if op.is_seeded and "Dataset" not in op.type]


@dataclass(frozen=True)
class DroppedCheck:
    """An op rejects its input outside XLA, and XLA carries on."""

    failure: Failure
    diagnostic: Diagnostic
    caught: bool = False  # The eager run catches the error.

    def says(self, pattern: str) -> bool:
        """Whether TensorFlow's message matches."""
        return not self.caught and bool(re.search(pattern, self.failure.text))
