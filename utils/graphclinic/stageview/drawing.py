"""The sizes and places of all that is in the drawing of a graph."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from graphclinic.markup import render
from graphclinic.notebook.figures import COLOURS
from graphclinic.stageview.layout import WIDTH, Point, arrange
from graphclinic.stageview.legend import Legend, clipped
from graphclinic.stageview.model import Box, Step

_LETTER, _LINE, _PAD = 7.3, 15, 8
Frame = Literal["solid", "dashed", "borderless"]


@dataclass(frozen=True)
class Picture:
    width: int
    height: int
    parts: Sequence[tuple[Point, "Picture"]] = ()  # each with its top left corner
    edges: Sequence[list[Point]] = ()
    lines: Mapping[str, str] = field(default_factory=dict)  # text, by the role that sets its style
    frame: Frame | None = None
    colour: str = ""

    def data_url(self) -> str:
        svg = render("stageview/templates/graph.svg", picture=self, colours=COLOURS, leading=_LINE)
        return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def _words(**lines: str) -> Picture:
    lines = {role: clipped(text, 44) for role, text in lines.items() if text}
    return Picture(round(_LETTER * max(map(len, lines.values()))), _LINE * len(lines), lines=lines)


def _joined(pictures: Sequence[Picture], across: bool) -> Picture:
    parts, end = [], 0
    for picture in pictures:
        parts.append(((end, 0) if across else (0, end), picture))
        end += (picture.width if across else picture.height) + _PAD
    if across:
        return Picture(end - _PAD, max(picture.height for picture in pictures), parts)
    return Picture(max(picture.width for picture in pictures), end - _PAD, parts)


def _framed(content: Picture, frame: Frame, colour: str = "") -> Picture:
    width, height = content.width + 2 * _PAD, content.height + 2 * _PAD - 4
    return Picture(width, height, [((_PAD, _PAD - 2), content)], frame=frame, colour=colour)


def _box(box: Box, legend: Legend) -> Picture:
    parts = [_words(title=box.title), _graph(box.steps, legend)]
    return _framed(_joined(parts, across=False), "solid")


def _node(step: Step, legend: Legend) -> Picture:
    bounded = "" if step.boxes else legend.on_op(step)
    shape = "" if step.shape.startswith("(") else step.shape  # a tuple of shapes is too long
    about = "  ".join(filter(None, [shape, legend.label(step)]))
    content = _words(kind=step.kind, detail=step.detail, about=about, bounded=bounded)
    if boxes := [_box(box, legend) for box in step.boxes]:
        side_by_side = sum(box.width + _PAD for box in boxes) <= WIDTH
        content = _joined([content, _joined(boxes, side_by_side)], across=False)
    frame: Frame = "dashed" if bounded or "None" in shape else "solid"
    return _framed(content, frame, legend.colour(step))


def _graph(steps: Sequence[Step], legend: Legend) -> Picture:
    if not steps:
        return _words(detail="nothing to compute")
    nodes = [_node(step, legend) for step in steps]
    owner = {each.name: n for n, step in enumerate(steps) for each in step.members or [step]}
    edges = {(owner[a], b) for b, step in enumerate(steps) for a in step.inputs if a in owner}
    layout = arrange([(node.width, node.height) for node in nodes], sorted(edges))
    parts = list(zip(layout.corners, nodes, strict=True))
    return Picture(layout.width, layout.height, parts, layout.edges)


def draw(steps: Sequence[Step], legend: Legend) -> Picture:
    return _framed(_graph(steps, legend), "borderless")
