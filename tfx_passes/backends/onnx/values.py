"""The values that tf2onnx's ops get wrong, and the ways round them."""

import math

import tensorflow as tf

from tfx_passes.analysis.ranges import range_of
from tfx_passes.backends.legality import shared_faults as shared
from tfx_passes.backends.onnx.faults import FAULTS, KERNELS
from tfx_passes.ir import Node
from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.tensors import (
    FAR_OUTSIDE,
    column,
    is_float,
    is_integer,
    masked,
    product,
    same_op,
    sizes,
)

_EXACT_IN_FLOAT32 = 2**24


def _may_compare_large_integers(node: Node) -> bool:
    """Rounding keeps the order, so it does no harm if either side is small."""
    limit = _EXACT_IN_FLOAT32 - 1
    is_small = any(range_of(value).is_within(-limit, limit) for value in node.inputs)
    return is_integer(node) and not is_small


@FAULTS.avoids("Less Greater", "compares integers as float32", _may_compare_large_integers)
def compare_by_negation(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    return ~(x >= y if op == "Less" else x <= y)


def _may_index_below_zero(node: Node) -> bool:
    return range_of(node.inputs[0 if node.op == "ScatterNd" else 1]).low < 0


@KERNELS.avoids(
    f"GatherV2 GatherNd {shared.SCATTERS}",
    "counts a negative index from the end, where TensorFlow raises",
    lambda node: node.attrs.get("bad_indices_policy") != b"IGNORE" and _may_index_below_zero(node),
)
def failing_below_zero(*operands: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    checked, slot = list(operands), int(op != "ScatterNd")
    indices = tf.cast(operands[slot], tf.int64)
    checked[slot] = masked(indices >= 0, indices, FAR_OUTSIDE)
    return same_op(op, attrs, checked, Tindices=tf.int64)[0]


def _may_sum_large_integers(node: Node) -> bool:
    x = node.inputs[0]
    low, high = range_of(x)
    return (
        is_integer(node)
        and max(-low, high) * (x.shape.num_elements() or tf.int32.max) > tf.int32.max
    )


KERNELS.distrusts("Mean", "T=uint16")
KERNELS.add("Sum Mean", "adds integers as floats", _may_sum_large_integers)
KERNELS.add("Prod", "multiplies integers as floats", is_integer)
KERNELS.distrusts("MaxPool Pow Pad MirrorPad", "T=uint32 T=uint64")
KERNELS.distrusts("MaxPool Pow SegmentProd", "T=int32 T=int64")
FAULTS.distrusts("BatchToSpaceND SpaceToBatchND", "T=int8 T=int16 T=int32 T=int64 T=uint64")


def _may_sort_large_integers(node: Node) -> bool:
    return is_integer(node) and not range_of(node.inputs[0]).is_within(
        -_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT32
    )


@FAULTS.avoids("TopKV2", "sorts integers as float32", _may_sort_large_integers)
def sort_by_digits(x: tf.Tensor, k: tf.Tensor, index_type: tf.DType = tf.int32) -> list[tf.Tensor]:
    """One stable sort for each 22 bits, the lowest first."""
    *batch, length = sizes(x)
    rest = rows = tf.reshape(x, [product(batch), length])
    order = tf.broadcast_to(tf.range(length), tf.shape(rows))
    starts = column(tf.range(tf.shape(rows)[0]) * length)

    def at(values: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(values, [-1]), starts + positions)

    for is_last in [False] * (8 * x.dtype.size // 22) + [True]:
        digits, rest = (rest, rest) if is_last else (rest % 2**22, rest // 2**22)
        order = at(order, tf.math.top_k(tf.cast(at(digits, order), tf.float32), length).indices)
    order = order[:, : tf.cast(k, tf.int32)]
    shape = [*batch, tf.cast(k, tf.int32)]
    return [tf.reshape(at(rows, order), shape), tf.cast(tf.reshape(order, shape), index_type)]


@FAULTS.avoids("TopKV2", "sorts integers as float32", is_integer)
def sort_as_floats(x: tf.Tensor, k: tf.Tensor, op: str, attrs: AttrKey) -> list[tf.Tensor]:
    values, order = same_op(op, attrs, [tf.cast(x, tf.float32), k], T=tf.float32)
    return [tf.cast(values, x.dtype), order]


FAULTS.distrusts("TopKV2 Unique UniqueWithCounts", "T=float64")
FAULTS.distrusts("Range", "Tidx=float32 Tidx=float64")


def _may_slice_to_the_end(node: Node) -> bool:
    is_constant = all(value.constant() for value in node.inputs[1:])
    return not is_constant and range_of(node.inputs[2]).low < 0


@FAULTS.avoids("Slice", "may take a size of -1 for none", _may_slice_to_the_end)
def slice_by_true_size(x: tf.Tensor, begin: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return tf.slice(x, begin, tf.where(size < 0, tf.shape(x, begin.dtype) - begin, size))


@FAULTS.avoids("CTCGreedyDecoder", "gives a negative length if all steps are blank")
def decode_with_length_from_zero(*operands: tf.Tensor, op: str, attrs: AttrKey) -> list[tf.Tensor]:
    indices, labels, shape, scores = same_op(op, attrs, operands)
    return [indices, labels, tf.maximum(shape, 0), scores]


@KERNELS.avoids("MaxPool3D", "makes -inf finite", shared.may_have_minus_infinity)
def pool_keeping_infinity(x: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    (pooled,) = same_op(op, attrs, [x])
    (has_more,) = same_op(op, attrs, [tf.cast(x != -math.inf, x.dtype)])
    return masked(has_more > 0, pooled, -math.inf)


def _may_average_nothing(node: Node) -> bool:
    shape, axes = node.inputs[0].shape, shared.numbers_of(node.inputs[1])
    if not is_float(node) or shape.rank is None:
        return False
    return not all(shape[int(axis)] for axis in (range(shape.rank) if axes is None else axes))


@KERNELS.avoids(
    "Mean", "gives 0 for the mean of nothing", _may_average_nothing, needs_extremes=True
)
def mean_or_nan(x: tf.Tensor, axes: tf.Tensor, keep_dims: bool) -> tf.Tensor:
    count = tf.cast(tf.minimum(tf.size(x), 1), x.dtype)
    return tf.reduce_mean(x, axes, keep_dims) / count


@FAULTS.avoids("RaggedRange", "gives entries for a row whose limit is before its start")
def ranges_from_start_on(
    starts: tf.Tensor, limits: tf.Tensor, steps: tf.Tensor, op: str, attrs: AttrKey
) -> list[tf.Tensor]:
    is_empty = (limits < starts) == (steps > 0)
    return same_op(op, attrs, [starts, tf.where(is_empty, starts, limits), steps])


def _rounds_computed_halves(node: Node) -> bool:
    x = node.inputs[0].source()
    x = x.node.inputs[0].source() if x.node.op == "Cast" and x.dtype is tf.float32 else x
    return x.dtype is tf.float16 and bool(x.node.inputs)


KERNELS.distrusts("FloorDiv TruncateDiv", "T=float16")


@KERNELS.avoids(
    "Ceil Floor Rint Round", "skips the rounding to float16 before it", _rounds_computed_halves
)
def after_storing(x: tf.Tensor, op: str) -> tf.Tensor:
    """onnxruntime computes a chain in float32, up to ops that only move entries."""
    stored = tf.stack([tf.cast(x, tf.float16)] * 2)[0]
    return getattr(tf.raw_ops, op)(x=tf.cast(stored, x.dtype))
