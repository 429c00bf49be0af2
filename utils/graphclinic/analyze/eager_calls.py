"""What the eager calls show by themselves, before any other mode has run."""

from dataclasses import dataclass, field, replace

import numpy as np

from graphclinic.analyze import bad_numbers, lost_gradients
from graphclinic.engine.modes import Mode
from graphclinic.engine.observations import Call, Run, Trace
from graphclinic.engine.values import Label, Role
from graphclinic.faults.rules import Context, Diagnostic, detect
from graphclinic.faults.symptoms.calls import BackwardPass, EagerLoopStep, ForwardPass, TrainingStep


@dataclass
class Reading:
    of_values: list[Diagnostic] = field(default_factory=list)
    of_gradients: list[Diagnostic] = field(default_factory=list)
    excused: set[Label] = field(default_factory=set)  # Their None or infinity is meant.
    contradicted: bool = False  # Finite differences disagree with a gradient.


def _changed(before: Call, after: Call) -> set[Label]:
    pairs = ((label, before.values.get(label), value) for label, value in after.values.items())
    variables = (pair for pair in pairs if pair[0].role is Role.VARIABLE)
    return {label for label, old, new in variables if old and new and old.digest != new.digest}


def _bad_values(
    call: Call, trace: Trace, excused: set[Label], context: Context
) -> list[Diagnostic]:
    for label, value in call.values.items():
        if value and not value.is_finite:
            has_nan = any(np.isnan(piece).any() for piece in value.pieces())
            if found := bad_numbers.bad_value(label, has_nan, trace, context):
                return [found]
            excused.add(label)
    return []


def _bad_gradients(step: TrainingStep, excused: set[Label], context: Context) -> list[Diagnostic]:
    trace, found = step.trace, list[Diagnostic | None]()
    targets = trace.derivatives[0].targets if trace.derivatives else ()
    forward_is_bad = not all(target.is_finite for target in targets)
    # An optimizer with a loss scale skips such a step, and lowers its scale.
    may_overflow = trace.events_of("loss scale") and any(
        tensor.dtype == "float16" for back in trace.steps for tensor in back.outgoing
    )
    for asked in lost_gradients.likeliest_first(trace.derivatives):
        if asked.gradient is None:
            found.append(lost_gradients.missing_gradient(asked, trace, context))
            if found[-1] is None:
                excused.add(asked.label)
        elif not asked.gradient.is_finite and not forward_is_bad:
            if may_overflow:
                excused.add(asked.label)
            else:
                unexplained = Diagnostic.of(asked.place, "not_finite", label=asked.label)
                found.append(bad_numbers.bad_gradient(asked.label, trace, context) or unexplained)
        elif not asked.gradient.values.any():
            found.append(lost_gradients.zero_gradient(asked, trace, context))
    # One line cuts off, or spoils, many gradients at once.
    by_line = {(each.fault, each.place): each for each in reversed(found) if each}
    others = [*detect(BackwardPass(trace), context), *detect(step, context)]
    return [*reversed(by_line.values()), *others]


def read(run: Run, context: Context) -> Reading:
    reading, previous = Reading(), None
    is_spoiled = False  # After the first NaN, later calls have nothing to add.
    for index, call in enumerate(run.calls):
        if (trace := call.trace) is None:
            continue
        step, previous = TrainingStep(trace, previous), trace
        changed = _changed(run.calls[index - 1], call) if index else set()
        bad = [] if is_spoiled else _bad_values(call, trace, reading.excused, context)
        gradients = [] if is_spoiled else _bad_gradients(step, reading.excused, context)
        is_spoiled |= bool(bad)
        reading.contradicted |= bool(BackwardPass(trace).contradicted_slopes)
        number = index + 1 if context.info.calls > 1 else 0
        for kept, found in (
            (reading.of_values, [*detect(ForwardPass(trace, changed), context), *bad]),
            (reading.of_gradients, gradients),
        ):
            known = {(each.fault, each.place) for each in reading.of_values + reading.of_gradients}
            new = (each for each in found if (each.fault, each.place) not in known)
            kept += [replace(each, call=number, mode=Mode.EAGER) for each in new]
    if run.failed_trace and not reading.of_gradients:
        step = TrainingStep(run.failed_trace, None)
        reading.of_gradients = _bad_gradients(step, reading.excused, context)
    return reading


def read_tape(step: TrainingStep, context: Context) -> tuple[list[Diagnostic], bool]:
    """One step of a loop that runs eagerly, and whether a number in it is not finite."""
    trace, label = step.trace, Label(Role.RESULT, "the loss")
    targets = (target for asked in trace.derivatives for target in asked.targets)
    if bad := next((target for target in targets if not target.is_finite), None):
        of_loss = replace(trace, tensors={label: bad})
        found = bad_numbers.bad_value(label, bad.has_nan, of_loss, context)
        return [found] if found else [], True
    is_spoiled = any(each.gradient and not each.gradient.is_finite for each in trace.derivatives)
    return [
        *detect(ForwardPass(trace, set()), context),
        *detect(EagerLoopStep(trace, is_first=step.previous is None), context),
        *_bad_gradients(step, set(), context),
    ], is_spoiled
