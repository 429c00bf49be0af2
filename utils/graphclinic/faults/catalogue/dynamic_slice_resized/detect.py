from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.differences import XlaDiffers, is_static


@detector(priority=40)
def resize_of_unknown_size(run: XlaDiffers) -> Diagnostic | None:
    resizes = (op for op in run.ops if op.type.startswith(("Resize", "ScaleAndTranslate")))
    shapes = ((op, op.input_shapes[0]) for op in resizes)
    return run.blame(op for op, shape in shapes if not (shape and is_static(shape[1:3])))
