from dataclasses import dataclass

import numpy as np

from graphclinic.engine.observations import Op, Tensor
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import ForwardPass

_ARITHMETIC = ("Add", "AddV2", "Sub", "Mul", "Square")
_GUARDS = ("Greater", "GreaterEqual", "Less", "LessEqual", "FloorMod")


@dataclass(frozen=True)
class _Unwrapped:
    """Bounds on what a tensor would hold if nothing wrapped. They are equal for a whole tensor."""

    low: np.ndarray
    high: np.ndarray
    first_wrap: Op | None = None

    @classmethod
    def of(cls, tensor: Tensor) -> "_Unwrapped":
        values = tensor.values.astype(np.float64)
        return cls(values, values) if tensor.is_whole else cls(values.min(), values.max())

    def excludes(self, tensor: Tensor) -> bool:
        low, high = (self.low, self.high) if tensor.is_whole else (self.low.min(), self.high.max())
        return bool(((tensor.values < low) | (tensor.values > high)).any())


def _result(op: Op, left: _Unwrapped, right: _Unwrapped) -> _Unwrapped:
    if op.type == "Sub":
        low, high = left.low - right.high, left.high - right.low
    elif op.type in ("Add", "AddV2"):
        low, high = left.low + right.low, left.high + right.high
    else:
        corners = [a * b for a in (left.low, left.high) for b in (right.low, right.high)]
        low, high = np.min(corners, axis=0), np.max(corners, axis=0)
    if not _Unwrapped(low, high).excludes(op.outputs[0]):
        # A second wrap can undo the first, as in a - b + c.
        return _Unwrapped.of(op.outputs[0]) if op.outputs[0].is_whole else _Unwrapped(low, high)
    return _Unwrapped(low, high, left.first_wrap or right.first_wrap or op)


def _guarded(ops: list[Op]) -> set[Tensor]:
    """Code that compares a value, or takes its remainder, may mask the wrap or intend it."""
    found: set[Tensor] = set()
    for op in reversed(ops):
        if op.type in _GUARDS or (op.type == "Cast" and op.outputs[0] in found):
            found.update(op.inputs)
    return found


@detector(priority=5)
def wrapped_value_is_cast_to_a_float(call: ForwardPass) -> Diagnostic | None:
    """A wrapped value that stays an integer may be meant, as in a checksum."""
    ops = call.trace.ops
    guarded = _guarded(ops)
    known: dict[Tensor, _Unwrapped] = {}
    for op in ops:
        if op.type in _ARITHMETIC and op.outputs[0].dtype == "uint8":
            if op.outputs[0].values.size and guarded.isdisjoint([*op.inputs, *op.outputs]):
                operands = [known.get(each) or _Unwrapped.of(each) for each in op.inputs]
                known[op.outputs[0]] = _result(op, operands[0], operands[-1])
        elif op.type == "Cast" and op.inputs[0] in known and op.outputs[0].is_float:
            wrap = known[op.inputs[0]].first_wrap
            if wrap and wrap.is_users:
                return Diagnostic.of(wrap.place, "wrapped", dtype=op.outputs[0].dtype)
    return None
