import numpy as np

from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.differences import XlaDiffers, is_static


@detector(priority=20)
def negative_index_into_unknown_size(run: XlaDiffers) -> Diagnostic | None:
    unsized = (op for op in run.slices if not is_static(op.input_shapes[0]))
    return run.blame(op for op in unsized if np.any(np.less(op.settings.get("begin", 0), 0)))
