"""Measuring what rounding can do to a result, by perturbing every arithmetic op of its graph."""

from typing import Any

import tensorflow as tf

from graphclinic.engine import draws
from graphclinic.tfcompat import private

# One step of the narrow types, and dozens of the wide ones, which can afford the margin.
_NOISE = {tf.bfloat16: 2.0**-7, tf.float16: 2.0**-10, tf.float32: 2.0**-18, tf.float64: 2.0**-44}
_NOISE |= {tf.complex64: _NOISE[tf.float32], tf.complex128: _NOISE[tf.float64]}
_MOST_ENTRIES = 2**22  # beyond that, rows are perturbed alike
_EXACT = frozenset(
    """Abs ArgMax ArgMin BatchToSpaceND Bitcast BroadcastTo Bucketize Ceil Concat ConcatV2 Const
    DepthToSpace DynamicPartition DynamicStitch EnsureShape Equal ExpandDims Fill Floor GatherNd
    GatherV2 Greater GreaterEqual Identity IdentityN InTopKV2 IsFinite IsInf IsNan Less LessEqual
    Max MaxPool MaxPoolGrad Maximum Min Minimum MirrorPad Neg NotEqual OneHot OnesLike Pack Pad
    PadV2 Placeholder PreventGradient Range Rank Relu Relu6 Relu6Grad ReluGrad Reshape ReverseV2
    Rint Roll Round Select SelectV2 Shape ShapeN Sign Size Slice SpaceToBatchND SpaceToDepth Split
    SplitV Squeeze StopGradient StridedSlice StridedSliceGrad TensorScatterUpdate Tile TopKV2
    Transpose Unique UniqueWithCounts Unpack Where ZerosLike""".split()  # noqa: SIM905
)
# Their approximations err by a step of 1, however small the result is.
_ABSOLUTE = ("Sigmoid", "Softplus", "Erfc", "Lgamma", "Digamma", "Elu", "Selu", "LogSoftmax")


def _noise(like: tf.Tensor) -> tf.Tensor:
    size, wide = like.shape.num_elements(), like.dtype.real_dtype
    shape = tf.shape(like) if size is None else list(like.shape)
    if size and size > _MOST_ENTRIES:
        shape = [like.shape[-1]] if like.shape[-1] <= _MOST_ENTRIES else []
    unit = private.original("random.uniform")(
        tf.convert_to_tensor(shape, tf.int32), tf.float64 if wide == tf.float64 else tf.float32
    )
    return (2 * unit - 1) * _NOISE[like.dtype]


def _perturbed(tensor: tf.Tensor) -> tf.Tensor:
    if tensor.dtype not in _NOISE:
        return tensor
    noise = _noise(tensor)
    if tensor.dtype.size == 2:
        return tf.cast(tf.cast(tensor, tf.float32) * (1 + noise), tensor.dtype)
    if tensor.dtype.is_floating and noise.shape.rank == tensor.shape.rank:
        # Small round numbers are labels, counts and sizes, which no mode rounds.
        inexact = tf.not_equal(tf.round(tensor * 16), tensor * 16) | (tf.abs(tensor) > 2.0**16)
        noise *= tf.cast(inexact, noise.dtype)
    return tensor * tf.cast(1 + noise, tensor.dtype)


def nudged(value: tf.Tensor) -> tf.Tensor:
    """A variable's value, as the ops that read it would be given it. A narrow one is left."""
    return _perturbed(value) if value.dtype in (tf.float32, tf.float64) else value


class Perturber:
    """An op listener that makes each arithmetic op again, on inputs that are a little off."""

    def __init__(self) -> None:
        self._busy = False

    def __call__(self, kind: str, inputs: list[Any], outputs: list[Any], graph: Any) -> Any:
        if self._busy or graph is None or kind in _EXACT or kind.startswith("TensorList"):
            return None
        if not (outputs and outputs[0].dtype in _NOISE and any(t.dtype in _NOISE for t in inputs)):
            return None
        op = outputs[0].op
        calls = any(attribute.type.endswith(("func", "func)")) for attribute in op.op_def.attr)
        if op.op_def.is_stateful or calls or draws.SCOPE in op.name:
            return None
        self._busy = True
        try:
            with private.stop_recording():
                again = graph.create_op(
                    kind,
                    [_perturbed(tensor) for tensor in op.inputs],
                    [tensor.dtype for tensor in outputs],
                    attrs=dict(op.node_def.attr),
                ).outputs
                if kind in _ABSOLUTE and outputs[0].dtype.size > 2:
                    again = [again[0] + tf.cast(_noise(again[0]) / 16, again[0].dtype)]
            for new, old in zip(again, outputs, strict=True):
                new.set_shape(old.shape)
            return again
        finally:
            self._busy = False
