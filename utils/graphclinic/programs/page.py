"""A report as one page that needs no network: findings beside their source, and a timeline."""

import linecache
import math
from html import escape

from graphclinic.catalogue.cards import Card
from graphclinic.catalogue.findings import Finding, card_of
from graphclinic.diagnosis.report import Report, as_html

_AROUND = 5  # lines of source on each side
_WIDTH, _HEIGHT, _LEFT = 900, 220, 90
_STYLE = """
:root { color-scheme: light dark; font: 16px/1.45 system-ui, sans-serif }
body { max-width: 75em; margin: 1.5em auto; padding: 0 1em; overflow-wrap: anywhere }
section { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26em, 100%), 1fr)); gap: 1em; align-items: start }
pre { overflow-x: auto; font-size: .85em }
section > pre { background: #8881; padding: .6em }
mark { background: #D55E0044; color: inherit }
svg { width: 100%; font-size: 13px; fill: currentColor }
"""  # noqa: E501


def _source(finding: Finding) -> str:
    lines = linecache.getlines(finding.file) if finding.file else []
    if not (lines and finding.line):
        return ""
    shown = []
    for number in range(
        max(1, finding.line - _AROUND), min(len(lines), finding.line + _AROUND) + 1
    ):
        text = escape(f"{number:4} {lines[number - 1].rstrip()}")
        shown.append(f"<mark>{text}</mark>" if number == finding.line else text)
    return "<pre>" + "\n".join(shown) + "</pre>"


def _timeline(events: list[tuple[str, float, float]]) -> str:
    start = min(at - (0 if kind == "loss" else amount) for kind, at, amount in events)
    end = max(at for _, at, _ in events)

    def x(seconds: float) -> float:
        return _LEFT + (_WIDTH - _LEFT - 10) * (seconds - start) / max(end - start, 1e-9)

    parts = [f'<text x="{_LEFT}" y="{_HEIGHT - 3}">{start:.1f} s</text>']
    parts += [f'<text x="{_WIDTH - 10}" y="{_HEIGHT - 3}" text-anchor="end">{end:.1f} s</text>']
    for row, (kind, colour) in enumerate({"trace": "#0072B2", "compilation": "#E69F00"}.items()):
        parts.append(f'<text y="{16 + 22 * row}">{kind}</text>')
        parts += [
            f'<rect x="{x(at - length):.1f}" y="{4 + 22 * row}" height="16" fill="{colour}" '
            f'width="{max(x(at) - x(at - length) - 1, 1):.1f}"><title>{length:.2f} s</title></rect>'
            for each, at, length in events
            if each == kind
        ]
    losses = [(at, value) for kind, at, value in events if kind == "loss"]
    if finite := [(at, value) for at, value in losses if math.isfinite(value)]:
        low, high = min(value for _, value in finite), max(value for _, value in finite)
        points = (
            f"{x(at):.1f},{195 - 135 * (v - low) / (high - low or 1):.1f}" for at, v in finite
        )
        parts += [
            f'<text y="65">{high:.3g}</text><text y="130">loss</text><text y="198">{low:.3g}</text>'
        ]
        parts += [f'<polyline points="{" ".join(points)}" fill="none" stroke="currentColor"/>']
    for at in [at for at, value in losses if not math.isfinite(value)][:1]:
        parts += [f'<path d="M{x(at):.1f} 55V200" stroke="#D55E00" stroke-width="2"/>']
        parts += [f'<text x="{x(at) - 4:.1f}" y="66" text-anchor="end">not finite</text>']
    label = "The calls that traced or compiled, and the loss, over time"
    svg = f'<svg role="img" aria-label="{label}" viewBox="0 0 {_WIDTH} {_HEIGHT}">'
    return f"<h2>Timeline</h2><p>{label}.</p>{svg}{''.join(parts)}</svg>"


def page(report: Report, title: str) -> str:
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
        report._summary_html(),
        report._table_html(),
    ]
    for listed, harmless in ((report.findings, False), (report.advice, True)):
        parts += [
            f"<section>{card_of(each, harmless).as_html()}{_source(each)}</section>"
            for each in listed
        ]
    parts += [as_html(block) for block in report._blocks() if not isinstance(block, Card)]
    if events := getattr(report, "_timeline", None):
        parts.append(_timeline(events))
    return "\n".join(parts) + "</html>\n"
