from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.differences import XlaDiffers, is_static


@detector(priority=15)
def slice_of_unknown_size_in_a_loop(run: XlaDiffers) -> Diagnostic | None:
    return run.blame(op for op in run.slices if op.in_loop and not is_static(op.output_shapes[0]))
