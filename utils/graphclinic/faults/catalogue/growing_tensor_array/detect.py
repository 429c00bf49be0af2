from collections.abc import Sequence

from graphclinic.engine.modes import Mode
from graphclinic.engine.observations import GraphOp
from graphclinic.faults import faults
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.differences import XlaDiffers
from graphclinic.faults.symptoms.errors import FailedRun


def _growing_arrays(ops: Sequence[GraphOp]) -> list[GraphOp]:
    growing = (op for op in ops if op.settings.get("resize_if_index_out_of_bounds"))
    dtypes = {op.settings.get("element_dtype") for op in growing}
    made = (op for op in ops if op.type == "TensorListReserve" and not op.backward)
    users = (op for op in made if "TensorArrayV2" in op.name and "map/" not in op.name)
    return [op for op in users if op.settings["element_dtype"] in dtypes]


@detector(priority=50)
def growing_array_that_differs(run: XlaDiffers) -> Diagnostic | None:
    return run.blame(_growing_arrays(run.ops), anywhere=True)


@detector(priority=90, measured=False)
def growing_array_that_fails(run: FailedRun) -> Diagnostic | None:
    """Its gradient aborts on some releases and raises on others, far from where it is made."""
    aborted = run.failure.kind == "crash" and run.config.mode is Mode.XLA
    matched = faults().get(run.diagnostic.fault)
    if aborted or (matched and "TensorListReserve" in matched.ops):
        return next((run.diagnostic.at(op.place) for op in _growing_arrays(run.ops)), None)
    return None
