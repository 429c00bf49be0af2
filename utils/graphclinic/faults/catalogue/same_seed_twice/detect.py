from graphclinic.engine.modes import Mode
from graphclinic.engine.observations import GraphOp
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.differences import DrawsDiffer


@detector(priority=30)
def two_ops_with_one_seed(draws: DrawsDiffer) -> Diagnostic | None:
    first_of: dict[object, GraphOp] = {}
    for op in draws.seeded if draws.mode is Mode.GRAPH else ():
        if first_of.setdefault((op.type, *op.settings.values()), op) is not op:
            return Diagnostic.of(op.place, "same_numbers")
    return None
