from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.differences import GraphDiffers


@detector(priority=70)
def write_whose_result_is_unused(runs: GraphDiffers) -> Diagnostic | None:
    writes = (op for op in runs.graph.ops if op.type == "TensorListSetItem" and not op.backward)
    return next((runs.seen.at(op.place) for op in writes if not op.is_used), None)
