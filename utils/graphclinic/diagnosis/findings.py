"""From clues to the findings and the advice of a report."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from graphclinic.catalogue import faults
from graphclinic.catalogue.findings import UNKNOWN, finding_at
from graphclinic.diagnosis import sources
from graphclinic.diagnosis.detectors.table import Clue, known
from graphclinic.diagnosis.gaps import Gap
from graphclinic.diagnosis.report import SOUND, Finding, Report
from graphclinic.engine.observations import Outline


def _in_its_layer(clue: Clue, outline: Outline) -> Clue:
    """An op inside one of Keras's own layers has no line of the user's but the layer's."""
    layer = clue.layer
    if not (layer and layer.is_built_in) or layer.kind in ("Sequential", "Functional"):
        return clue
    if clue.fault == known("inputs-do-not-fit-model"):  # the call is at fault, and not the layer
        return clue
    made_at = (
        sources.where_made(layer, outline.files) if layer.is_nested or not clue.place else None
    )
    passed_in = (
        clue.place
        and made_at
        and clue.place.function in re.findall(r"\w+", sources.statement_text(made_at))
    )
    made_at = None if passed_in else made_at  # the user's own function, such as an activation
    observed = f"{clue.observed.rstrip('.')}. It is in the layer `{layer.name}` ({layer.kind})."
    if layer.model_uses_xla is False and not layer.supports_xla:
        observed += (
            " Keras knows that XLA cannot compile this layer, and has turned XLA off for the "
            "whole model: its jit_compile is False, whatever was asked of compile()."
        )
    return replace(clue, place=made_at or clue.place, observed=observed, layer=None)


def _placed(clue: Clue, outline: Outline) -> Clue:
    if clue.place:
        return clue
    fault, entry = faults().get(clue.fault), outline.entry
    blamed = sources.find(fault.blame, [entry], whole_file=True) if fault and fault.blame else None
    return replace(clue, place=blamed or entry)


def _merged(found: Iterable[Clue], outline: Outline) -> list[Clue]:
    merged: dict[tuple[str, object], Clue] = {}
    for clue in (_in_its_layer(each, outline) for each in found):
        first = merged.setdefault((clue.fault, clue.place), clue)
        if clue.observed not in first.observed:
            joined, harmless = f"{first.observed} {clue.observed}", first.harmless and clue.harmless
            merged[clue.fault, clue.place] = replace(first, observed=joined, harmless=harmless)
    named = {c.place for c in merged.values() if c.fault != UNKNOWN and not c.harmless}
    # An unexplained symptom adds nothing to a cause on the same line.
    echoes = {*named, None} if named else set()
    kept = (c for c in merged.values() if c.fault != UNKNOWN or c.place not in echoes)
    return [_placed(clue, outline) for clue in kept]


def report_of(
    outcomes: dict[str, str],
    found: list[Clue],
    notes: list[str],
    outline: Outline,
    gaps: Sequence[Gap] = (),
) -> Report:
    if all(clue.harmless for clue in found):
        # An error that is no finding has its gap. Any other bad outcome must not go unreported.
        explained = (*SOUND, "error") if any(gap.traceback for gap in gaps) else SOUND
        failed = [(name, outcome) for name, outcome in outcomes.items() if outcome not in explained]
        found = found + [Clue(None, f"The outcome of the {n} run is '{o}'.") for n, o in failed[:1]]
    findings: list[Finding] = []
    advice: list[Finding] = []
    for clue in _merged(found, outline):
        accepted = sources.accepted_on(clue.place) if clue.place else set()
        notes += [
            f"The comment at {clue.place} accepts {name}, which is no fault's id."
            for name in sorted(accepted - {*faults(), UNKNOWN})
        ]
        if clue.fault in accepted:
            observed = f"{clue.observed} A comment on this line accepts it."
            clue = replace(clue, observed=observed, harmless=True)
        (advice if clue.harmless else findings).append(
            finding_at(clue.place, clue.fault, clue.observed)
        )
    notes = [*(gap.reason for gap in gaps), *notes]
    name = outline.entry.function if outline.entry else ""
    return Report(
        outcomes,
        findings,
        tuple(dict.fromkeys(notes)),
        advice,
        tuple(dict.fromkeys(gaps)),
        f"`{name}`" if name.isidentifier() else "The function",
    )
