"""Steps that have their gradients, and still do not train as they were meant to."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile

import numpy as np

from graphclinic.diagnosis import sources
from graphclinic.diagnosis.detectors.lost_gradients import Flow
from graphclinic.diagnosis.detectors.table import Clue, detects
from graphclinic.engine.observations import TO_PYTHON, Op, Tensor, Trace

_SMOOTH_IN_PYTHON = r"\b(math|np|numpy)\.(pow|power|exp|log|sqrt|square|sin|cos|tanh?|mean|sum)\("
_LITERAL_SEED = r"seed=(\d+|[\[(]\d+, *\d+[\])])[,)]"
_KEEP_SHAPE = ("Cast", "Identity", "Mul", "AddV2", "RealDiv", "Neg")
_ARITHMETIC = ("Mul", "AddV2", "Sub", "RealDiv", "Pow")
_NO_WORK = (TO_PYTHON, "_EagerConst", "ReadVariableOp")
_FLUSHED = 3e-7  # float16 has at most two bits left below this


@dataclass(frozen=True)
class Step:
    """One call, with a tape of its own."""

    trace: Trace

    @cached_property
    def flows(self) -> list[Flow]:
        """Of the first and the last source that get a gradient."""
        found = [each for each in self.trace.derivatives if each.own and each.gradient]
        ends = dict.fromkeys([0, len(found) - 1] if found else ())
        return [Flow(found[index], self.trace, None) for index in ends]

    @cached_property
    def makers(self) -> dict[Tensor, Op]:
        return {output: op for op in self.trace.ops for output in op.outputs}


@detects("numpy-cuts-gradient")
def _(step: Step) -> Clue | None:
    """Part of a formula is worked out in Python, and comes back as a constant."""
    for flow in step.flows:
        for read in (op for op in flow.read_out if not flow.off_tape(op)):
            place = read.place
            if not place or re.search(r"\.numpy\(|float\(|stop_gradient|print\(", place.source):
                continue
            if re.search(_SMOOTH_IN_PYTHON, place.source) and _is_used_at_once(read, flow):
                observed = "A part of this line comes back as a constant, which has no gradient."
                return Clue(place, observed)
            if not (name := re.match(rf"(\w+) = .*{_SMOOTH_IN_PYTHON}", place.source)):
                continue
            later = (op.place for op in flow.crossed if op.place and op.place.line > place.line)
            users = (each.source for each in later if each.function == place.function)
            if any(re.search(rf"\b{name[1]}\b", line) for line in users):
                observed = f"`{name[1]}` comes back as a constant, so the gradient lacks its part."
                return Clue(place, observed)
    return None


def _is_used_at_once(read: Op, flow: Flow) -> bool:
    """The next op is on the same line, and joins a constant to the way of the gradient."""
    after = dropwhile(lambda op: op is not read, flow.trace.ops)
    following = next((op for op in after if op.type not in _NO_WORK), None)
    return bool(
        following
        and following.place == read.place
        and following.type in _ARITHMETIC
        and any(following is each for each in flow.crossed)
        and not flow.live.issuperset(following.inputs)
    )


def _was_given_an_axis(tensor: Tensor, step: Step) -> bool:
    while (op := step.makers.get(tensor)) and op.type in _KEEP_SHAPE:
        tensor = max(op.inputs, key=lambda each: len(each.shape))
    return op is not None and not op.layer and op.type not in ("MatMul", "BiasAdd")


@detects("loss-broadcast")
def _(step: Step) -> Clue | None:
    for op in (op for flow in step.flows for op in flow.crossed if op.place and not op.layer):
        if op.type not in ("Sub", "SquaredDifference", "Mul", "AddV2", "RealDiv") or op.in_metric:
            continue
        flat, column = sorted(op.inputs, key=lambda each: len(each.shape))
        is_square = len(flat.shape) == 1 and flat.shape[0] > 1 and column.shape == (*flat.shape, 1)
        # Code that wants all pairs says so, by adding the axis itself.
        if is_square and not _was_given_an_axis(column, step):
            rows = flat.shape[0]
            observed = (
                f"A tensor of shape ({rows},) meets one of shape ({rows}, 1), and the result "
                f"has shape ({rows}, {rows})."
            )
            return Clue(op.place, observed)
    return None


def _maker(tensor: Tensor, step: Step) -> Op | None:
    while (op := step.makers.get(tensor)) and op.type in ("Identity", "Reshape", "Cast"):
        tensor = op.inputs[0]
    return op


@detects("softmax-twice")
def _(step: Step) -> Clue | None:
    for op in (op for flow in step.flows for op in flow.crossed):
        before = op.type.endswith("SoftmaxCrossEntropyWithLogits") and _maker(op.inputs[0], step)
        if before and before.type == "Softmax":
            return Clue(op.place, "The logits of this loss come straight from a softmax.")
    return None


@detects("logits-taken-for-probabilities")
def _(step: Step) -> Clue | None:
    """Keras clips to between epsilon and 1 - epsilon, and what it clips should be near those."""
    for op in (op for flow in step.flows for op in flow.crossed if op.type == "Minimum"):
        given, bound = op.inputs
        is_keras_clip = not bound.shape and bound.is_float and 0 < 1 - float(bound.values) < 2e-7
        if not is_keras_clip or op.layer or (op.place and "clip" in op.place.source):
            continue
        if given.is_finite and given.values.size and given.values.min() < -0.01:
            observed = f"The loss is given a probability of {given.values.min():.2g}."
            return Clue(None, observed)
    return None


@detects("dropout-inactive")
def _(step: Step) -> Clue | None:
    for event in (each for each in step.trace.events if each.kind == "idle dropout"):
        flows = (flow for flow in step.flows if flow.derivative.is_variable)
        # Dropout on a model's input comes before every variable, but feeds an op that is trained.
        if any(event.tensor in op.inputs for flow in flows for op in flow.crossed):
            observed = "The step trains through a Dropout layer that is never told to drop."
            return Clue(event.place, observed)
    return None


@detects("key-never-changes")
def _(step: Step) -> Clue | None:
    for op in step.trace.ops if step.flows else ():
        in_library = op.layer and op.layer.is_built_in
        if op.type.endswith("KeyCounter") and op.tapes and op.place and not in_library:
            line, is_building = op.place.source, op.place.function in ("build", "__init__")
            if re.search(_LITERAL_SEED, line) and not is_building and "nitializ" not in line:
                return Clue(op.place, "With this seed, every step draws the same numbers.")
    return None


@detects("layer-losses-left-out")
def _(step: Step) -> Clue | None:
    asked = next((flow.derivative for flow in step.flows if flow.derivative.is_variable), None)
    if not (asked and asked.place and any(op.layer for op in step.flows[0].crossed)):
        return None
    files = [asked.place.file]
    added = sources.find_all(r"_regularizer=(?!None)|self\.add_loss\(", files)
    uses = r"(?<!keras)(?<!tf)\.losses\b(?!\.)|compute_loss\(|\.fit\("
    if added and not sources.find_all(uses, files):
        return Clue(asked.place, f"Line {added[0].line} adds a loss that no line ever reads.")
    return None


@detects("half-precision-underflow")
def _(step: Step) -> Clue | None:
    if any(event.kind == "loss scale" for event in step.trace.events) or not step.flows:
        return None
    for back in (each for each in step.trace.steps if each.op.type == "Cast"):
        if not (back.incoming and back.outgoing and back.outgoing[0].dtype == "float16"):
            continue
        if 0 < (largest := float(np.abs(back.incoming[0].values).max(initial=0))) < _FLUSHED:
            asked = step.flows[0].derivative.place
            observed = (
                f"The gradient that enters float16 is at most {largest:.1g}, which that type "
                "cannot hold, and no loss scale lifts it."
            )
            return Clue(asked, observed)
    return None
