"""Gradients that are None or zero, and the path from their source to the target."""

from dataclasses import dataclass, field
from functools import cached_property

from graphclinic.engine.observations import NUMPY_FUNCTION, TO_PYTHON, Derivative, Op, Tensor, Trace
from graphclinic.errortext import Place
from graphclinic.faults.diagnostics import Diagnostic

ROUNDING_OPS = ("Round", "Rint", "Floor", "Ceil", "FloorDiv")
_ONLY_SHAPE = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape"}


def blocks_gradient(op: Op, off_tape: bool) -> bool:
    is_flat = op.type in (*ROUNDING_OPS, NUMPY_FUNCTION, "StopGradient")
    return off_tape or is_flat or op.writes or not op.has_gradient


@dataclass
class Flow:
    """The path of one source forwards through a recorded call."""

    derivative: Derivative
    trace: Trace
    live: set[Tensor] = field(default_factory=set)  # A gradient can come back from these.
    cut: dict[Tensor, Op] = field(default_factory=dict)  # the other tensors, and the op that cut
    crossed: list[Op] = field(default_factory=list)
    read_out: list[Op] = field(default_factory=list)  # Python or NumPy took a live value.

    def __post_init__(self) -> None:
        self.live.add(self.derivative.source)
        for op in self.trace.ops:
            # An inner tape's backward ops are forward ops to the tape around it.
            on_tape = self.derivative.tape in op.tapes
            missed = self.derivative.own and op.asked_at  # or would be, had it been recording
            if (op.backward and not (on_tape or missed)) or op.type in _ONLY_SHAPE:
                continue
            inputs, results = op.inputs[op.writes :], [*op.outputs, *op.inputs[: op.writes]]
            if self.live.isdisjoint(inputs):
                causes = [self.cut[tensor] for tensor in inputs if tensor in self.cut]
                self.cut.update((result, causes[0]) for result in results if causes)
            elif op.type == TO_PYTHON:
                self.read_out.append(op)
            elif blocks_gradient(op, self.off_tape(op)):
                self.cut.update(dict.fromkeys(results, op))
            else:
                self.crossed.append(op)
                self.live.update(result for result in results if result.is_float)
                self.cut.update((result, op) for result in results if not result.is_float)

    def off_tape(self, op: Op) -> bool:
        return self.derivative.own and self.derivative.tape not in op.tapes

    @cached_property
    def ends_at(self) -> Op | None:
        return next((self.cut[each] for each in self.derivative.targets if each in self.cut), None)

    @property
    def reaches(self) -> bool:
        """Whether the target's value depends on the source, through ops that were recorded."""
        return bool(self.ends_at) or not self.live.isdisjoint(self.derivative.targets)


@dataclass(frozen=True)
class NoGradient:
    flow: Flow

    @property
    def diagnostic(self) -> Diagnostic:
        asked = self.flow.derivative
        name = asked.name if asked.own else ""
        found = Diagnostic.of(asked.place, "gradient_is_none", label=asked.label, name=name)
        return found.about(asked.name)


@dataclass(frozen=True)
class UntapedModel(NoGradient):
    """The tape never saw the source, and a model that owns it was run without the tape."""

    run_at: Place | None
    by_predict: bool

    @property
    def diagnostic(self) -> Diagnostic:
        return super().diagnostic.at(self.run_at).noting("model_not_on_tape")


@dataclass(frozen=True)
class Cut:
    """An op on the path that lets no gradient back."""

    op: Op
    off_tape: bool
    diagnostic: Diagnostic


@dataclass(frozen=True)
class ZeroGradient:
    """Zero is often right, as past a hinge. It is a fault after an op that is flat everywhere."""

    op: Op
    diagnostic: Diagnostic
