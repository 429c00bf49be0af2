"""Making a large program short: the steps of one line become one step."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from graphclinic.stageview.model import Box, Step, every_step

_LEAST_ROOM = 4


def _has_control_flow(step: Step) -> bool:
    return any(box.title != "fused" for box in step.boxes)


def _merged(steps: Sequence[Step]) -> Step:
    if len(steps) == 1 and (_has_control_flow(steps[0]) or not steps[0].boxes):
        return steps[0]
    kinds = Counter(step.kind for step in every_step(steps))
    names = {step.name for step in steps}
    lines, scopes = {step.line for step in steps}, {step.scope for step in steps}
    return Step(
        steps[-1].name,
        f"{kinds.total()} ops",
        steps[-1].shape,
        tuple(dict.fromkeys(name for step in steps for name in step.inputs if name not in names)),
        ", ".join(kind for kind, _ in kinds.most_common(3)) + (", …" if len(kinds) > 3 else ""),
        lines.pop() if len(lines) == 1 else None,
        scopes.pop() if len(scopes) == 1 else "",
        members=tuple(steps),
    )


def _by_line(steps: Sequence[Step], in_order: bool) -> list[list[Step]]:
    groups: list[list[Step]] = []
    joinable: dict[object, list[Step]] = {}
    for step in steps:
        key = step.line or step.scope
        if _has_control_flow(step):
            groups.append([step])
            joinable.clear()
            continue
        if key not in joinable:
            if in_order:
                joinable.clear()
            groups.append(joinable.setdefault(key, []))
        joinable[key].append(step)
    return groups


def folded(steps: Sequence[Step], room: int, in_order: bool) -> tuple[Step, ...]:
    """About `room` steps at most. `in_order` joins only neighbours, so that no edge turns back."""
    if sum(1 for _ in every_step(steps)) <= room:
        return tuple(steps)
    groups = _by_line(steps, in_order)
    if len(groups) > room:
        ends = room // 2
        middle = [step for group in groups[ends:-ends] for step in group]
        groups = [*groups[:ends], middle, *groups[-ends:]]
    merged = [_merged(group) for group in groups]
    boxes = sum(len(step.boxes) for step in merged)
    share = max(_LEAST_ROOM, 2 * (room - len(merged)) // max(boxes, 2))

    def short(box: Box) -> Box:
        own_room = _LEAST_ROOM if box.title == "condition" else share
        return Box(box.title, folded(box.steps, own_room, in_order))

    return tuple(replace(step, boxes=tuple(map(short, step.boxes))) for step in merged)
