from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.differences import XlaDiffers, is_static


@detector(priority=10)
def op_on_a_size_that_depends_on_data(run: XlaDiffers) -> Diagnostic | None:
    if not any(op.type.startswith(("Where", "Unique")) for op in run.ops):
        return None
    suspects = [run.departure] if run.departure else run.ops
    unsized = (op for op in suspects if not all(map(is_static, op.input_shapes + op.output_shapes)))
    return next(map(run.at, unsized), None)
