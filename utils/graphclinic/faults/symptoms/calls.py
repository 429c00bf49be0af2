"""One eager call, recorded op by op. Nothing needs to have gone visibly wrong in it."""

import math
from dataclasses import dataclass
from functools import cached_property

from graphclinic.engine.observations import Event, GraphOp, Op, Tensor, Trace
from graphclinic.engine.values import Label
from graphclinic.faults.symptoms.gradients import Flow


def is_users_root(op: Op | GraphOp) -> bool:
    in_library = op.backward or (op.layer and op.layer.is_built_in)
    return op.type in ("Sqrt", "Rsqrt") and bool(op.place) and not in_library


@dataclass(frozen=True)
class ForwardPass:
    trace: Trace
    changed: set[Label]  # the variables that this call changed


@dataclass(frozen=True)
class BackwardPass:
    trace: Trace

    @property
    def contradicted_slopes(self) -> list[Event]:
        """Of the custom gradients that finite differences disagree with."""
        slopes = self.trace.events_of("slopes")
        return [e for e in slopes if not math.isclose(*e.numbers, rel_tol=0.03, abs_tol=1e-4)]


@dataclass(frozen=True)
class EagerLoopStep:
    """What a tape of an eager training loop saw. The update of the weights comes later."""

    trace: Trace
    is_first: bool


@dataclass(frozen=True)
class TrainingStep:
    """A call with a tape of its own."""

    trace: Trace
    previous: Trace | None  # of the call before

    @cached_property
    def flows(self) -> list[Flow]:
        """Of the first and the last source that get a gradient."""
        found = [each for each in self.trace.derivatives if each.own and each.gradient]
        ends = dict.fromkeys([0, len(found) - 1] if found else ())
        return [Flow(found[index], self.trace) for index in ends]

    @property
    def differentiated_ops(self) -> list[Op]:
        return [op for flow in self.flows for op in flow.crossed]

    @cached_property
    def makers(self) -> dict[Tensor, Op]:
        return {output: op for op in self.trace.ops for output in op.outputs}

    def is_constant(self, tensor: Tensor) -> bool:
        """Whether Python supplied it."""
        return tensor not in self.makers or self.makers[tensor].type == "_EagerConst"


@dataclass(frozen=True)
class StepAfterTraining:
    """One more step, from where training ended. It is only made if `is_users_root` finds an op."""

    trace: Trace
