import re
from itertools import combinations

from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.pipelines import StageTraced

_MOVE = re.compile("random_flip_left_right|random_flip_up_down|random_crop")  # TensorFlow's scopes


@detector(priority=30, measured=False)
def two_outputs_moved_by_two_draws(stage: StageTraced) -> Diagnostic | None:
    """Two views of one input are meant to differ. Two inputs are likely to belong together."""
    stateful = (op for op in stage.draws if not op.type.startswith("Stateless"))
    moves = [(scope[0], op) for op in stateful if (scope := _MOVE.match(op.name))]
    for first, second in combinations(stage.sources_of_outputs, 2):
        seeds = {kind: op.settings for kind, op in moves if op.name in first}
        for kind, op in moves if first.isdisjoint(second) else ():
            is_in_step = op.is_seeded and seeds.get(kind) == op.settings
            if op.name in second and kind in seeds and not is_in_step:
                return Diagnostic.of(op.place, "apart", move=kind)
    return None
