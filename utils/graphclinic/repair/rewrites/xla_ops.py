"""Ops that XLA lacks, and that have a twin which it compiles."""

from collections.abc import Iterator

import libcst as cst

from graphclinic.repair.proof.leeway import Leeway
from graphclinic.repair.rewrites.site import Site, single_index
from graphclinic.repair.rewrites.table import Edit, rewrites


@rewrites("crop-and-resize-under-xla")
def compilable_crop(site: Site) -> Iterator[Edit]:
    parameters = ("image", "boxes", "box_indices", "crop_size", "method", "extrapolation_value")
    for call in site.calls("tf.image.crop_and_resize"):
        if site.arguments(call, *parameters):
            ops = site.name_for("graphclinic.ops", "ops")
            edits: dict[cst.CSTNode, str] = {call.func: f"{ops}.crop_and_resize"}
            edits |= {
                a.keyword: "images" for a in call.args if a.keyword and a.keyword.value == "image"
            }
            yield Edit("Use Graph Clinic's crop, which the code then depends on.", edits)


def _drop_in(site: Site, native: str, *parameters: str) -> Iterator[Edit]:
    """One that has the name and the parameters of TensorFlow's."""
    name = native.rpartition(".")[2]
    for call in site.calls(native):
        if site.arguments(call, *parameters):
            ours = f"{site.name_for('graphclinic.ops', 'ops')}.{name}"
            yield Edit(
                f"Use Graph Clinic's {name}, which the code then depends on.", {call.func: ours}
            )


def _resize(site: Site, method: str, constant: str) -> Iterator[Edit]:
    for call in site.calls("tf.image.resize"):
        given = site.arguments(call, "images", "size", "method")
        written = site.code(given["method"]).strip("'\"") if len(given) == 3 else ""
        if written == method or written.endswith(f"ResizeMethod.{constant}"):
            ours = f"{site.name_for('graphclinic.ops', 'ops')}.resize_{method}"
            code = f"{ours}({site.code(given['images'])}, {site.code(given['size'])})"
            yield Edit("Use Graph Clinic's resize, which the code then depends on.", {call: code})


@rewrites("resize-method-under-xla")
def compilable_bicubic_resize(site: Site) -> Iterator[Edit]:
    return _resize(site, "bicubic", "BICUBIC")


@rewrites("nearest-resize-gradient-under-xla")
def compilable_nearest_resize(site: Site) -> Iterator[Edit]:
    return _resize(site, "nearest", "NEAREST_NEIGHBOR")


@rewrites("box-suppression-under-xla")
def compilable_box_suppression(site: Site) -> Iterator[Edit]:
    sizes = ("max_output_size_per_class", "max_total_size")
    options = ("iou_threshold", "score_threshold", "pad_per_class", "clip_boxes")
    return _drop_in(
        site, "tf.image.combined_non_max_suppression", "boxes", "scores", *sizes, *options
    )


@rewrites("pooling-op-under-xla")
def compilable_pooling(site: Site) -> Iterator[Edit]:
    options = ("strides", "padding", "data_format", "dilations")
    yield from _drop_in(site, "tf.nn.dilation2d", "input", "filters", *options)
    parameters = ("input", "ksize", "strides", "padding")
    for call in site.calls("tf.nn.max_pool_with_argmax"):
        if not site.arguments(call, *parameters):
            continue
        pooled = site.edited(call, {call.func: f"{site.tf}.nn.max_pool2d"})
        parent, summary = site.parent(call), "Pool without the positions, which nothing reads."
        index = single_index(parent)
        first, _, second = site.target(parent).strip("()").partition(", ")
        if (index and site.code(index) == "0") or site.code(parent).endswith(").output"):
            yield Edit(summary, {parent: pooled})
        elif second and len(site.uses(second)) == 1:
            yield Edit(summary, {parent: f"{first} = {pooled}"})


@rewrites("ctc-under-xla")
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
        yield Edit(summary, {call: dense}, before, leeway=Leeway.NARROWER_TYPE)
