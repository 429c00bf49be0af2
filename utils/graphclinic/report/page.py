"""A report as one page that needs no network: findings beside their source, and a timeline."""

import linecache
from collections import defaultdict
from typing import Any

from graphclinic.analyze.program import ProgramAnalysis
from graphclinic.engine.modes import Mode
from graphclinic.faults import faults
from graphclinic.faults.sections import section_of
from graphclinic.markup import render
from graphclinic.report.diagnosis import Report
from graphclinic.report.findings import Finding, card_of
from graphclinic.report.timeline import Bar, Curve, Timeline

_AROUND = 5  # lines of source on each side


def _source(finding: Finding) -> list[tuple[int, str, bool]]:
    lines, blamed = enumerate(linecache.getlines(finding.file or ""), 1), finding.line or 0
    return [(n, text, n == blamed) for n, text in lines if abs(n - blamed) <= _AROUND]


def _section(finding: Finding, is_advice: bool) -> dict[str, Any]:
    fault, section = faults().get(finding.id), section_of(finding.id)
    return {
        "card": card_of(finding, is_advice),
        "is_advice": is_advice,
        "source": _source(finding),
        "fixed_example": fault and (fault.fixed or fault.fixed_excerpt),
        "lesson": section and f"Lesson {finding.lesson}, in notebooks/{section.notebook}",
    }


def timeline_of(analysis: ProgramAnalysis) -> Timeline:
    points, unread = defaultdict(list), []
    for loss in analysis.losses:
        line = f"line {loss.place.line}" if loss.place else ""
        label = ", ".join(filter(None, [loss.function, line]))
        if loss.value is None:
            unread.append(label)
        else:
            points[label].append((loss.step, loss.value))
    bars = []
    for watched in analysis.watched:
        part = watched.parts[0]
        for work in watched.work:
            is_both = work.kind == "trace" and part.mode is Mode.XLA
            kind: Any = "trace and compilation" if is_both else work.kind
            bars.append(Bar(part.name, kind, work.moment.step, work.seconds))
    steps = max([analysis.steps, *(loss.step for loss in analysis.losses), *(b.step for b in bars)])
    curves = [Curve(label, each) for label, each in points.items()]
    not_drawn = [label for label in dict.fromkeys(unread) if label not in points]
    return Timeline(steps, curves, bars, not_drawn)


def page(report: Report, title: str) -> str:
    analysis = report._analysis
    return render(
        "report/templates/page.html",
        title=title,
        summary=report.summary,
        table=report._table(),
        findings=[_section(each, False) for each in report.findings]
        + [_section(each, True) for each in report.advice],
        blocks=[*report._further_questions(), *report._closing()],
        timeline=timeline_of(analysis) if isinstance(analysis, ProgramAnalysis) else None,
    )
