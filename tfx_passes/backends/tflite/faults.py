"""The forms and shapes in which TFLite gets a single op wrong, and the ways round them."""

import math

import tensorflow as tf

from controlflow.tensor_lists.layout import UPDATE_SLICE_DTYPES
from tfx_passes.backends.legality import shared_faults as shared
from tfx_passes.backends.legality.faults import Faults
from tfx_passes.backends.legality.shared_faults import numbers_of
from tfx_passes.ir import Node
from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.slices import Masks, masks_in
from tfx_passes.lowerings.tensors import (
    broadcast,
    clip,
    column,
    is_float,
    known,
    masked,
    rank,
    sizes,
)
from tfx_passes.ops.operands import channel_axis

raw = tf.raw_ops
FAULTS, FILE_FAULTS = Faults(), Faults()  # By way of the converter, and of our own writer.
KERNELS = Faults(FAULTS, FILE_FAULTS)
shared.enter_converters(KERNELS)


def _adds_axes_dynamically(node: Node) -> bool:
    """It adds the axes by a reshape, which can have only one unknown dimension."""
    shape, entries = node.inputs[0].shape, node.inputs[1].shape.num_elements()
    if not node.attrs["new_axis_mask"] or shape.rank is None or entries is None:
        return False
    return shape.as_list().count(None) > 1


def _has_odd_length(node: Node) -> bool:
    lengths = numbers_of(node.inputs[1])
    return not lengths or any(length < 2 or math.log2(length) % 1 for length in lengths)


def _is_off_the_main_diagonal(node: Node) -> bool:
    if "Set" in node.op:
        return numbers_of(node.inputs[2]) != [0]
    return list(map(numbers_of, node.inputs[1:])) != [[0], [-1], [-1], [0]]


def _has_unusual_blocks(node: Node) -> bool:
    rank, count = node.inputs[0].shape.rank, node.inputs[1].shape.num_elements()
    return rank not in (3, 4) or count != rank - 2


def _overwrites_by_arithmetic(node: Node) -> bool:
    return is_float(node) or shared.may_repeat_indices(node)


def _is_unlike_a_list_write(node: Node) -> bool:
    return bool(node.inputs[1].shape[0] != 1)


def _has_unusual_update(node: Node) -> bool:
    _, update, start = node.inputs
    has_entries = update.shape.rank and 0 not in update.shape.as_list()
    return not (has_entries and update.dtype in UPDATE_SLICE_DTYPES and start.dtype is tf.int32)


KERNELS.add("XlaDynamicUpdateSlice", "lacks this op for such operands", _has_unusual_update)
FAULTS.add("XlaDynamicUpdateSlice", "was shown right only for one row", _is_unlike_a_list_write)


def _has_open_channels(node: Node) -> bool:
    return node.inputs[0].shape[channel_axis(node.attrs["data_format"])] is None


KERNELS.add(
    "Conv2D DepthwiseConv2dNative",
    "needs the number of channels; fix it with set-input-shapes",
    _has_open_channels,
)
FAULTS.add(
    "MatrixDiagV2 MatrixDiagV3 MatrixSetDiagV2 MatrixSetDiagV3",
    "has this op only for a plain main diagonal",
    _is_off_the_main_diagonal,
)
KERNELS.add("RFFT RFFT2D", "needs a constant power of two", _has_odd_length)
FAULTS.add("Einsum", "takes only some equations and shapes")
KERNELS.add(
    "Conv3D", "has no channels-first form", lambda node: node.attrs["data_format"] != b"NDHWC"
)
KERNELS.add(
    "SpaceToBatchND BatchToSpaceND",
    "takes only blocks over all inner axes of images or sequences",
    _has_unusual_blocks,
)
KERNELS.add(
    "ReverseV2",
    "crashes if there is no axis",
    lambda node: node.inputs[1].shape == [0],
    lambda x, _: x,
)
KERNELS.add(
    "Transpose", "garbles a scalar", lambda node: node.inputs[0].shape.rank == 0, lambda x, _: x
)
KERNELS.add("Fill", "fills with garbage", lambda node: node.output.dtype is tf.string)
FAULTS.add(
    "TensorScatterAdd TensorScatterUpdate",
    "adds up repeated indices, and makes NaN of an infinity",
    _overwrites_by_arithmetic,
)
FAULTS.add(
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
    "rounds only to all of eight bits, around zero",
    shared.is_not_eight_bits,
)
KERNELS.distrusts("Slice StridedSlice", "Index=int16 Index=int64")
KERNELS.distrusts("Equal NotEqual", "incompatible_shape_error=false")
KERNELS.distrusts(
    "GatherNd ScatterNd TensorScatterAdd TensorScatterUpdate", "bad_indices_policy=IGNORE"
)
KERNELS.distrusts("Sum Mean Max Min MatMul Pow L2Loss", "T=float16")
KERNELS.distrusts("FloorDiv TruncateDiv", "T=float32")
KERNELS.distrusts("SelectV2", "T=float16")
# Between two reshapes, the converter never ends.
FAULTS.distrusts("BroadcastTo", "rank=6 rank=7 rank=8")
KERNELS.distrusts("Pow", "T=int32")
KERNELS.distrusts("LeakyRelu", "T=float16 T=float64")
FAULTS.add(
    "AddN BiasAddV1 CheckNumerics DivNoNan DynamicStitch EnsureShape Expm1 InvertPermutation IsInf "
    "Lgamma Log1p MulNoNan ParallelDynamicStitch QuantizeAndDequantizeV2 QuantizeAndDequantizeV4 "
    "Roll RsqrtGrad Selu SeluGrad ShapeN Softplus SparseSoftmaxCrossEntropyWithLogits SqrtGrad "
    "SigmoidGrad SoftmaxCrossEntropyWithLogits TanhGrad ToBool Xdivy Xlog1py Xlogy",
    "writes this in other ops, which fail on some shapes or values",
)
KERNELS.add(
    "ReverseV2",
    "reverses one axis at a time",
    lambda node: (node.inputs[1].shape.num_elements() or 0) > 1,
)
FAULTS.add("SegmentSum", "fails on an empty segment")
FAULTS.add("StridedSlice", "cannot add axes beside two unknown dimensions", _adds_axes_dynamically)


def _is_int64(node: Node) -> bool:
    return node.inputs[0].dtype is tf.int64


@KERNELS.avoids("FloorDiv", "has no quotient of int64", _is_int64)
def floor_divide_by_estimates(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """TFLite has the remainder of int64 but no quotient. Each float estimate adds 22 bits."""
    remainder, divisor = raw.FloorMod(x=x, y=y), tf.cast(y, tf.float32)

    def estimate(rest: tf.Tensor) -> tf.Tensor:
        return tf.cast(clip(tf.round(tf.cast(rest, tf.float32) / divisor), -9e18, 9e18), x.dtype)

    quotient = estimate(x)
    for _ in range(3):
        quotient += estimate(x - quotient * y - remainder)
    # The least integer has no opposite, so the rest would overflow.
    by_least = tf.cast(x == y, x.dtype) - tf.cast(x > 0, x.dtype)
    return tf.where(y == x.dtype.min, by_least, quotient)


@KERNELS.avoids("TruncateDiv Div", "has no quotient of int64", _is_int64)
def truncate_divide(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    is_rounded = (raw.FloorMod(x=x, y=y) != 0) & ((x < 0) != (y < 0))
    return raw.FloorDiv(x=x, y=y) + tf.cast(is_rounded, x.dtype)


@KERNELS.avoids("UnsortedSegmentSum", "cannot sum segments of int64", _is_int64)
def sum_by_scatter(data: tf.Tensor, ids: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    ids, count = tf.cast(ids, tf.int32), tf.cast(count, tf.int32)
    shape = [count + 1, *sizes(data)[rank(ids) :]]
    sums = tf.scatter_nd(column(tf.where(ids < 0, count, ids)), tf.cast(data, tf.int64), shape)
    return tf.cast(sums[:count], data.dtype)


@KERNELS.avoids("Atan2", "does not broadcast in this op")
def atan2_of_vectors(y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    y, x = broadcast(y, x)
    pair = tf.reshape(tf.stack([tf.reshape(y, [-1]), tf.reshape(x, [-1])]), [2, -1])
    return tf.reshape(tf.atan2(tf.gather(pair, 0), tf.gather(pair, 1)), tf.shape(y))


def _broadcasts_strings(node: Node) -> bool:
    x, y = node.inputs
    return (
        x.dtype is tf.string and x.shape.rank != y.shape.rank and 0 in (x.shape.rank, y.shape.rank)
    )


@KERNELS.avoids("Equal NotEqual", "finds no string equal to a scalar one", _broadcasts_strings)
def compare_with_copies(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    strings, scalar = (x, y) if rank(x) else (y, x)
    repeated = tf.gather(tf.reshape(scalar, [1]), tf.zeros(tf.shape(strings), tf.int32))
    return getattr(raw, op)(x=strings, y=repeated)


def _ends_at_zero(masks: Masks, ends: list[float], steps: list[float]) -> list[bool]:
    ignored = masks.end_mask | masks.ellipsis_mask | masks.new_axis_mask | masks.shrink_axis_mask
    return [
        end == 0 and step > 0 and not ignored >> entry & 1
        for entry, (end, step) in enumerate(zip(ends, steps, strict=False))
    ]


def _takes_nothing(node: Node) -> bool:
    ends, steps = (numbers_of(value) or [] for value in node.inputs[2:])
    return any(_ends_at_zero(Masks.of(node), ends, steps))


@KERNELS.avoids("StridedSlice", "takes x[:0] for x[:]", _takes_nothing)
def slice_from_one_to_one(
    x: tf.Tensor, begin: tf.Tensor, end: tf.Tensor, steps: tf.Tensor, attrs: AttrKey
) -> tf.Tensor:
    masks = masks_in(attrs)
    is_empty = _ends_at_zero(masks, known(end, "end"), known(steps, "step"))
    bits = sum(bit << entry for entry, bit in enumerate(is_empty))
    masks = masks._replace(begin_mask=masks.begin_mask & ~bits)
    begin, end = (masked(~tf.constant(is_empty), limit, 1) for limit in (begin, end))
    return tf.strided_slice(x, begin, end, steps, *masks)


def _may_end_early(node: Node) -> bool:
    """The converter makes a plain slice of it, which may not reach past the end."""
    shape, (begin, end, steps) = node.inputs[0].shape, map(numbers_of, node.inputs[1:])
    if shape.rank is None or begin is None or end is None or steps is None:
        return False
    masks = Masks.of(node)
    return any(
        shape[axis] is None
        and steps[entry] == 1
        and not masks.shrink_axis_mask >> entry & 1
        and max(
            0 if masks.begin_mask >> entry & 1 else begin[entry],
            0 if masks.end_mask >> entry & 1 else end[entry],
        )
        > 1
        for entry, axis in masks.axes(len(begin), shape.rank)
    )


@FAULTS.avoids("StridedSlice", "fails if an axis ends before the slice does", _may_end_early)
def slice_within(
    x: tf.Tensor, begin: tf.Tensor, end: tf.Tensor, steps: tf.Tensor, attrs: AttrKey
) -> tf.Tensor:
    masks, dims, stops = masks_in(attrs), sizes(x), known(end, "end")
    for entry, axis in masks.axes(len(stops), rank(x)):
        if x.shape[axis] is None and not masks.shrink_axis_mask >> entry & 1:
            stops[entry] = tf.minimum(dims[axis], stops[entry])
    return tf.strided_slice(x, begin, tf.cast(tf.stack(stops), end.dtype), steps, *masks)


def _has_ellipsis_and_new_axis(node: Node) -> bool:
    return bool(
        node.attrs["new_axis_mask"]
        and (node.attrs["ellipsis_mask"] or node.attrs["shrink_axis_mask"])
    )


FAULTS.add("StridedSlice", "misplaces a new axis", _has_ellipsis_and_new_axis)


def _is_not_soft(node: Node) -> bool:
    return node.op.endswith("V4") or numbers_of(node.inputs[5]) == [0]


KERNELS.add(
    "NonMaxSuppressionV5", "orders equal scores otherwise", lambda node: not _is_not_soft(node)
)


@KERNELS.avoids(
    "NonMaxSuppressionV4 NonMaxSuppressionV5",
    "always pads, orders equal scores otherwise, and suppresses at the threshold itself",
)
def suppress_by_rank(
    *operands: tf.Tensor, op: str, pad_to_max_output_size: bool
) -> list[tf.Tensor]:
    boxes, scores, limit, overlap, least_score = operands[:5]
    # A spare box that is never taken keeps every tensor from being empty.
    boxes = tf.pad(tf.reshape(boxes, [-1, 4]), [[0, 1], [0, 0]])
    scores = tf.concat([scores, [least_score]], 0)
    ordered, order = tf.math.top_k(scores, tf.size(scores))
    ranks = tf.cast(tf.size(scores) - tf.range(tf.size(scores)), tf.float32)
    chosen, count = raw.NonMaxSuppressionV4(
        boxes=tf.gather(boxes, order),
        scores=masked(ordered > least_score, ranks),
        # Its threshold cannot be above 1, which no overlap exceeds.
        iou_threshold=tf.minimum(tf.maximum(overlap * (1 + 2**-23), 1e-30), 1.0),
        max_output_size=limit,
        score_threshold=0.5,
        pad_to_max_output_size=True,
    )
    chosen = tf.where(overlap < 1, chosen, tf.range(limit))
    count = tf.where(
        overlap < 1,
        count,
        tf.minimum(tf.reduce_sum(tf.cast(scores > least_score, tf.int32)), limit),
    )
    is_chosen = tf.range(limit) < count
    results = [tf.gather(column, masked(is_chosen, chosen)) for column in (order, ordered)]
    results = [masked(is_chosen, y) if pad_to_max_output_size else y[:count] for y in results]
    return (
        [results[0], count]
        if op.endswith("V4")
        else [results[0], tf.stop_gradient(results[1]), count]
    )
