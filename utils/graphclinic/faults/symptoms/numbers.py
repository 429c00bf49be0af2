"""A NaN or an infinity, followed back to where it starts."""

from dataclasses import dataclass

import numpy as np

from graphclinic.engine.observations import Op
from graphclinic.faults.diagnostics import Diagnostic
from graphclinic.messages import Message

ROOTS = ("Sqrt", "Rsqrt", "Pow", "EuclideanNorm", "ComplexAbs")


@dataclass(frozen=True)
class BadNumber:
    """The first op that makes a value which is not finite."""

    op: Op
    seen: Message  # which result or gradient shows it
    backward: bool = False  # The op's gradient goes bad, and not its output.
    from_mask: bool = False  # The op is given an infinity that no op computed.
    selected_away: bool = False  # A `where` drops the value, but not its gradient.
    trains: bool = False

    @property
    def diagnostic(self) -> Diagnostic:
        found = Diagnostic(self.op.place, (self.seen,), layer=self.op.layer)
        if self.from_mask:
            return found.noting("made_from_infinity", op=self.op.type)
        return found.noting("first_bad_value", op=self.op.type, backward=self.backward)

    @property
    def operand(self) -> np.ndarray:
        first = self.op.inputs[:1]
        return first[0].values if first and first[0].is_float else np.ones(1)


@dataclass(frozen=True)
class BadBatch:
    """A training step was given a NaN."""

    diagnostic: Diagnostic
