from collections.abc import Iterator

from graphclinic.faults.editing.edits import Edit, Tolerance
from graphclinic.faults.editing.site import Site


def dense_ctc_loss(site: Site) -> Iterator[Edit]:
    parameters = ("y_true", "y_pred", "input_length", "label_length")
    for call in site.calls("keras.backend.ctc_batch_cost"):
        given, line, tf = site.arguments(call, *parameters), site.own_line(call), site.tf
        if len(given) < len(parameters) or not line:
            continue
        labels, frames, lengths, logits = map(
            site.fresh, ("targets", "frames", "lengths", "logits")
        )
        flat = f"{tf}.reshape({tf}.cast({{}}, {tf}.int32), [-1])"
        steps = [
            f"{labels} = {tf}.cast({site.code(given['y_true'])}, {tf}.int32)",
            f"{logits} = {tf}.math.log({site.operand(given['y_pred'])} + 1e-7)",
            f"{lengths} = {flat.format(site.code(given['label_length']))}",
            f"{frames} = {flat.format(site.code(given['input_length']))}",
        ]
        options = "logits_time_major=False, blank_index=-1"
        dense = f"{tf}.nn.ctc_loss({labels}, {logits}, {lengths}, {frames}, {options})[:, None]"
        summary = "Use the CTC loss on dense labels, with the last class as the blank."
        before = {line: site.module.default_newline.join(steps)}
        # The old function makes the same casts to int32 inside itself.
        yield Edit(summary, {call: dense}, before, tolerance=Tolerance.NARROWER_TYPE)


REWRITES = [dense_ctc_loss]
