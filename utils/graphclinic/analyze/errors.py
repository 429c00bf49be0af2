"""From an error, an abort or a lost process to the fault behind it."""

from collections.abc import Sequence
from dataclasses import replace

from graphclinic.engine.modes import Mode, RunConfig
from graphclinic.engine.observations import Failure, GraphOp
from graphclinic.faults import Fault, faults, match, syntax
from graphclinic.faults.diagnostics import Diagnostic
from graphclinic.faults.phrases import contains, squeeze
from graphclinic.faults.rules import Context, detectors, first_cause
from graphclinic.faults.symptoms.differences import DroppedCheck
from graphclinic.faults.symptoms.errors import FailedRun, MatchedError
from graphclinic.messages import Message

_QUOTED_EVIDENCE = 100  # the priority of evidence in the traceback itself


def _weighed(fault: Fault, error: MatchedError, context: Context) -> tuple[int, Diagnostic] | None:
    """The evidence for a fault whose message matches. None if it needs some, and has none."""
    text, place = squeeze(error.failure.text), error.failure.place
    is_quoted = any(contains(text, clue) for clue in fault.clues) or bool(
        place and fault.fits_line(syntax.statement_text(place))
    )
    priority = _QUOTED_EVIDENCE if is_quoted else 0
    for detector in detectors().get(MatchedError, ()):
        if detector.fault == fault.id and (found := detector(error, context)):
            return max(priority, detector.priority), found
    if fault.is_ambiguous and not is_quoted:
        return None
    return priority, replace(error.diagnostic, fault=fault.id)


def _by_message(
    failure: Failure, config: RunConfig, eager_ok: bool, seen: Diagnostic, context: Context
) -> Diagnostic:
    stack = [*reversed(failure.places), *filter(None, [context.info.entry])]
    error, ranked = MatchedError(failure, config, seen, stack), []
    for position, fault in enumerate(match(failure.text) if failure.text else []):
        is_possible = (not fault.modes or config.key in fault.modes) and (
            eager_ok or not fault.needs_eager_ok
        )
        if is_possible and (weighed := _weighed(fault, error, context)):
            ranked.append((fault.fallback, -weighed[0], position, weighed[1]))
    return min(ranked)[-1] if ranked else seen


def explain_failure(
    failure: Failure,
    config: RunConfig,
    eager_ok: bool,
    ops: Sequence[GraphOp],
    context: Context,
    seen: Message,
) -> Diagnostic:
    plain = Diagnostic(failure.place, (seen,), mode=config.mode, error=failure, layer=failure.layer)
    matched = _by_message(failure, config, eager_ok, plain, context)
    found = first_cause(FailedRun(failure, config, ops, matched), context)
    if not (fault := faults().get(found.fault)) or found.detector:
        return found
    of_its_op = next((op.place for op in ops if op.type in fault.ops and op.place), None)
    called_at = context.line_of(*fault.blame_call, config=config)
    return found.at(called_at or found.place or of_its_op)


def missing_kernel(op: GraphOp, config: RunConfig) -> Diagnostic:
    """The catalogue knows each such op by the message that XLA would give on reaching it."""
    text = f"Detected unsupported operations: No registered '{op.type}' OpKernel for XLA_CPU_JIT"
    failure = Failure("raised", text, text, (op.place,) if op.place else ())
    seen = Diagnostic.of(op.place, "no_xla_kernel", op=op.type, backward=op.backward)
    found = _by_message(failure, config, True, seen, Context())
    return replace(found, layer=op.layer, mode=config.mode, measured=True)


def dropped_check(failure: Failure, context: Context, seen: Diagnostic | None = None) -> Diagnostic:
    """An op rejects its input, and XLA carries on. Give `seen` if the eager code caught that."""
    found = seen or Diagnostic.of(None, "xla_does_not_raise", error=failure.brief)
    found = replace(found, place=failure.place, layer=failure.layer, mode=Mode.XLA)
    if not seen:
        matched = _by_message(failure, RunConfig(Mode.EAGER), False, found, context)
        if (fault := faults().get(matched.fault)) and not fault.fallback:
            return matched
    return first_cause(DroppedCheck(failure, found, caught=bool(seen)), context)


def are_alike(earlier: Failure, later: Failure) -> bool:
    """The modes word one error differently, but meet it on the same line."""
    # The function's name is left out, because AutoGraph renames a lambda.
    first, second = (each.place and replace(each.place, function="") for each in (earlier, later))
    return bool(first and first == second) or earlier.brief == later.brief


def is_about_a_missing_gradient(failure: Failure | None) -> bool:
    return failure is not None and ("None" in failure.text or "No gradients" in failure.text)
