"""The catalogue as text for a terminal."""

import difflib
import textwrap

from graphclinic.errors import ClinicError
from graphclinic.faults.entries import FAMILIES, Fault, faults, recorded_error
from graphclinic.faults.sections import NO_LESSON, section_of
from graphclinic.report.blocks import WIDTH, paragraph
from graphclinic.report.examples import how_it_fails, script


def fault_named(name: str) -> Fault:
    if name in faults():
        return faults()[name]
    close = difflib.get_close_matches(name, faults())
    advice = f"did you mean {' or '.join(close)}?" if close else "--list shows them all"
    raise ClinicError(f"no fault has the id {name!r}: {advice}")


def index_text() -> str:
    width = max(map(len, faults()))
    lines = []
    for family in FAMILIES:
        members = [fault for fault in faults().values() if fault.family == family]
        if members:
            lines += [family, *(f"  {fault.id:<{width}}  {fault.title}" for fault in members)]
    return "\n".join(lines)


def entry_text(fault: Fault) -> str:
    lesson = f"Lesson {fault.lesson} teaches this fault." if section_of(fault.id) else NO_LESSON
    lines = [f"{fault.id}: {fault.title}", f"  {lesson}"]
    lines += [paragraph("Error", message) for message in fault.messages + fault.python_messages]
    lines += [paragraph("Log", message) for message in fault.warnings]
    if fault.symptom:
        lines.append(paragraph("Seen", fault.symptom))
    lines += [paragraph("Cause", fault.cause), paragraph("Fix", fault.fix)]
    blocks = {}
    if fault.broken:
        lines.append(paragraph("Mode", how_it_fails(fault)))
        blocks["Broken"] = script(fault, fault.broken)
    if recorded := recorded_error(fault):
        release, error = recorded
        blocks[f"Its error, recorded on TensorFlow {release}"] = textwrap.fill(error, WIDTH - 4)
    if fault.fixed:
        blocks["Fixed"] = script(fault, fault.fixed)
    if fault.fixed_excerpt:
        blocks["The fixed part of a program"] = fault.fixed_excerpt
    for title, block in blocks.items():
        lines += ["", f"{title}:", "", textwrap.indent(block.rstrip(), "    ")]
    if fault.differs:
        lines += ["", paragraph("Note", fault.differs)]
    if fault.replay:
        lines += ["", f'Recorded on an old release: graphclinic.replay("{fault.replay}")']
    return "\n".join(lines)


def summary(fault: Fault) -> dict[str, object]:
    return {name: getattr(fault, name) for name in ("id", "title", "family", "lesson")}


def details(fault: Fault) -> dict[str, object]:
    """Without the fields that only steer the matching, which may change."""
    shown = ("symptom", "cause", "fix", "broken", "fixed", "differs", "replay")
    messages = fault.messages + fault.python_messages + fault.warnings
    return summary(fault) | {"messages": messages} | {name: getattr(fault, name) for name in shown}
