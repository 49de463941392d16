"""The forms and shapes in which ONNX gets a single op wrong, and the ways round them."""

import numpy as np
import tensorflow as tf

from tfx_passes.backends.legality import shared_faults as shared
from tfx_passes.backends.legality.faults import Faults
from tfx_passes.ir import Node
from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.convolution import cut_to_size, pad_then_convolve, reaches_of
from tfx_passes.lowerings.segments import reduce_by_id
from tfx_passes.lowerings.tensors import (
    along,
    is_integer,
    known,
    rank,
    same_op,
    sizes,
)
from tfx_passes.ops.einsum import ellipsis_rank, terms

raw = tf.raw_ops
FAULTS, FILE_FAULTS = Faults(), Faults()  # By way of tf2onnx, and of our own writer.
KERNELS = Faults(FAULTS, FILE_FAULTS)
shared.enter_converters(KERNELS)
shared.enter_common(KERNELS)


def _is_arithmetic_select(node: Node) -> bool:
    """It computes ``c * t + (1 - c) * e``, unless the condition is a test for NaN."""
    return node.output.dtype.is_floating and node.inputs[0].source().node.op != "IsNan"


def _is_unusual_equation(node: Node) -> bool:
    operands, _ = terms(node.attrs["equation"])
    # How many axes each operand's ellipsis stands for.
    spares = {
        ellipsis_rank(labels, value.shape.rank or 0)
        for value, labels in zip(node.inputs, operands, strict=True)
        if "..." in labels
    }
    has_scalar = any(value.shape.rank == 0 for value in node.inputs)
    return shared.makes_diagonal(node) or len(spares) > 1 or has_scalar


def pads_dilated_at_run_time(node: Node) -> bool:
    """With one size unknown, tf2onnx may know none."""
    is_dilated = node.attrs["padding"] == b"SAME" and max(node.attrs["dilations"]) > 1
    return is_dilated and not node.inputs[0].shape.is_fully_defined()


def _rounding_of_factors(node: Node) -> list[float] | None:
    """tf2onnx writes a resize between known sizes as float32 factors."""
    old, new = node.inputs[0].shape[1:3], node.inputs[1].constant()
    if new is None or not old.is_fully_defined() or 0 in old:
        return None
    factors = new.numpy() / old.as_list()
    return list(factors.astype(np.float32) - factors)


def _has_open_rest(node: Node) -> bool:
    lengths = node.inputs[1].constant()
    is_known = all(value.shape.is_fully_defined() for value in node.outputs)
    return lengths is None or (-1 in lengths.numpy() and not is_known)


def _has_no_string_map(node: Node) -> bool:
    return (node.inputs[1].dtype, node.output.dtype) != (tf.string, tf.int64)


FAULTS.add(
    "Conv2D Conv3D DepthwiseConv2dNative",
    "cannot pad and dilate at once",
    pads_dilated_at_run_time,
    pad_then_convolve,
)
KERNELS.add(
    shared.SCATTERS,
    "loses updates at repeated indices",
    shared.may_repeat_indices,
)
FAULTS.add(
    "SegmentMean SegmentMax SegmentMin SparseSegmentMean SparseSegmentSqrtN",
    "is wrong for empty segments",
)
FAULTS.add("Einsum", "takes only some equations", _is_unusual_equation)
FAULTS.add("LookupTableFindV2", "has only tables from strings to int64", _has_no_string_map)
FAULTS.add(
    "AdjustSaturation Atan2 BiasAddV1 Bincount CheckNumerics ClipByValue CropAndResize Cumprod "
    "DenseBincount DynamicPartition DynamicStitch EnsureShape ExtractImagePatches Gather LeftShift "
    "MatrixBandPart MatrixDiag MatrixDiagV2 MatrixDiagV3 MatrixDiagPart MatrixDiagPartV2 "
    "MatrixDiagPartV3 MatrixSetDiagV3 MaxPoolV2 MaxPoolWithArgmax Mod "
    "NonMaxSuppressionV5 ParallelDynamicStitch RightShift Roll SparseFillEmptyRows SparseToDense "
    "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4",
    "writes this in other ops, which fail on some shapes or values",
)
FAULTS.add(
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars",
    "rounds only to all of eight bits, around zero",
    shared.is_not_eight_bits,
)
KERNELS.add(
    "GatherV2", "mixes up the axes of a batched gather", lambda node: node.attrs["batch_dims"]
)
FAULTS.add(
    "CTCGreedyDecoder",
    "takes the last class for the blank",
    lambda node: node.attrs["blank_index"] != -1,
)
KERNELS.add(
    "AsString", "ignores the format", lambda node: node.attrs["width"] != -1 or not is_integer(node)
)
KERNELS.add(
    "MaxPool AvgPool MaxPool3D AvgPool3D",
    "pads wrongly where the stride is longer than the window",
    shared.skips_entries,
)
KERNELS.add(
    "Conv2D Conv3D DepthwiseConv2dNative",
    "pads wrongly where the stride is longer than the kernel",
    shared.skips_entries,
    pad_then_convolve,
)
KERNELS.distrusts("BiasAdd", "data_format=NCHW")
KERNELS.distrusts("Conv2DBackpropInput", "data_format=NCHW")
KERNELS.distrusts("Conv3DBackpropInputV2", "data_format=NCDHW")
KERNELS.distrusts(f"GatherNd {shared.SCATTERS}", "bad_indices_policy=IGNORE")
FAULTS.distrusts("BatchMatMul BatchMatMulV2 Einsum", "T=int32 T=int64")
FAULTS.distrusts("FloorMod", "T=float16 T=float32 T=float64")
KERNELS.distrusts("Log LogSoftmax", "T=float64")
FAULTS.add("OneHot", "counts negative indices from the end")
FAULTS.add(
    "ResizeBilinear",
    "comes out a pixel short",
    lambda node: min(_rounding_of_factors(node) or [0]) < 0,
)
FAULTS.add(
    "ResizeNearestNeighbor",
    "may round to another pixel",
    lambda node: _rounding_of_factors(node) != [0, 0],
)
FAULTS.add(
    "CombinedNonMaxSuppression",
    "takes only boxes that all classes share",
    lambda node: node.inputs[0].shape[2:3] != [1],
)
FAULTS.add(
    "RaggedTensorToSparse",
    "takes only ragged tensors whose values have one axis",
    lambda node: node.inputs[-1].shape.rank != 1,
)
FAULTS.add(
    "DepthToSpace SpaceToDepth",
    "mixes up the sizes of an empty image",
    lambda node: 0 in (node.inputs[0].shape or ()),
)
FAULTS.add("SplitV", "cannot work out a length of -1", _has_open_rest)


def _joins_nothing(node: Node) -> bool:
    """Whether an axis other than the joined one is known to be empty."""
    axis, shape = node.inputs[-1].constant(), node.output.shape
    if axis is None or not shape.rank:
        return False
    others = np.arange(shape.rank) != axis.numpy().item() % shape.rank
    return any(v.shape.rank and 0 in np.array(v.shape.as_list())[others] for v in node.inputs[:-1])


@FAULTS.avoids("ConcatV2", "leaves out empty constants, and their width too", _joins_nothing)
def empty_of_joined_shape(*operands: tf.Tensor) -> tf.Tensor:
    *parts, axis = operands
    shape, joined = sizes(parts[0]), known(axis, "axis")
    shape[joined] = sum(sizes(part)[joined] for part in parts)
    return tf.zeros(shape, parts[0].dtype)


def _chooses_floats(node: Node) -> bool:
    return bool(node.output.dtype.is_floating)


def _has_constant_condition(node: Node) -> bool:
    return _chooses_floats(node) and shared.comes_from_constants(node.inputs[0])


def _by_rows(condition: tf.Tensor, t: tf.Tensor, op: str) -> tf.Tensor:
    """The older op takes a vector to be a condition for each row."""
    return along(condition, 0, t) if op == "Select" and rank(condition) == 1 else condition


@FAULTS.avoids(
    "Select SelectV2", "makes NaN of an infinity on the side not taken", _has_constant_condition
)
def select_by_gather(condition: tf.Tensor, t: tf.Tensor, e: tf.Tensor, op: str) -> tf.Tensor:
    count = tf.size(t)
    firsts = tf.reshape(tf.range(count), tf.shape(t))
    seconds = count + tf.reshape(tf.range(tf.size(e)), tf.shape(e))
    both = tf.concat([tf.reshape(t, [-1]), tf.reshape(e, [-1])], 0)
    return tf.gather(both, tf.where(_by_rows(condition, t, op), firsts, seconds))


@FAULTS.avoids(
    "Select SelectV2", "makes NaN of an infinity on the side not taken", _is_arithmetic_select
)
def select_by_nan_test(condition: tf.Tensor, t: tf.Tensor, e: tf.Tensor, op: str) -> tf.Tensor:
    """The same condition, in a form for which tf2onnx uses a real select."""
    is_nan = tf.raw_ops.IsNan(x=tf.sqrt(-tf.cast(_by_rows(condition, t, op), tf.float32)))
    return tf.raw_ops.SelectV2(condition=is_nan, t=t, e=e)


@FAULTS.avoids("UnsortedSegmentSum", "adds integers as floats", is_integer)
def sum_halves(data: tf.Tensor, ids: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Float64 adds up two million numbers of 32 bits exactly."""

    def total(part: tf.Tensor) -> tf.Tensor:
        return tf.cast(reduce_by_id("Sum", tf.cast(part, tf.float64), ids, count), tf.int64)

    if data.dtype.size < 8:
        exact = total(data)
        # tf2onnx would join the casts, and one from a float does not wrap around.
        return tf.cast(tf.maximum(exact, exact), data.dtype)
    wide = tf.cast(data, tf.int64)
    high = tf.truncatediv(wide, 2**32)
    return tf.cast(total(high) * 2**32 + total(wide - high * 2**32), data.dtype)


@FAULTS.avoids(
    "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin",
    "is wrong for empty segments or negative ids",
)
def unsorted_segments(data: tf.Tensor, ids: tf.Tensor, count: tf.Tensor, op: str) -> tf.Tensor:
    """One vector of ids, with a spare segment that is never empty and takes the negative ones."""
    kind, count = op.removeprefix("UnsortedSegment"), tf.cast(count, tf.int32)
    row, ids = sizes(data)[rank(ids) :], tf.reshape(tf.cast(ids, tf.int32), [-1])
    rows = tf.concat([tf.reshape(data, [tf.size(ids), *row]), tf.zeros([1, *row], data.dtype)], 0)
    ids = tf.concat([tf.where(ids < 0, count, ids), [count]], 0)
    result = reduce_by_id(kind, rows, ids, count + 1)[:count]
    if kind == "Max":
        return tf.maximum(result, data.dtype.min)
    return tf.minimum(result, data.dtype.max) if kind == "Min" else result


def is_not_full_size(node: Node) -> bool:
    """tf2onnx takes the result to be the middle of all that the windows touch."""
    attrs, shape, given = node.attrs, node.output.shape, node.inputs[2].shape
    if not attrs["data_format"].endswith(b"C"):
        return False
    if attrs["padding"] == b"EXPLICIT" or not (
        shape[1:].is_fully_defined() and given[1:].is_fully_defined()
    ):
        return True
    spatial = zip(
        given[1:-1],
        attrs["strides"][1:-1],
        node.inputs[1].shape[:-2],
        attrs["dilations"][1:-1],
        shape[1:-1],
        strict=True,
    )
    return any((n - 1) * stride + (k - 1) * rate + 1 < size for n, stride, k, rate, size in spatial)


@FAULTS.avoids(
    "Conv2DBackpropInput Conv3DBackpropInputV2",
    "ignores the padding, and shifts a result that the windows do not fill",
    is_not_full_size,
)
def transpose_whole_then_cut(
    shape: tf.Tensor, kernel: tf.Tensor, x: tf.Tensor, op: str, attrs: AttrKey
) -> tf.Tensor:
    options = dict(attrs)
    reaches = reaches_of(kernel, options["dilations"])
    triples = zip(sizes(x)[:-1], options["strides"], reaches, strict=False)
    whole = [
        *((size - 1) * stride + reach + 1 for size, stride, reach in triples),
        kernel.shape[-2],
    ]
    plain = {"padding": b"VALID"} | dict.fromkeys(options.keys() & {"explicit_paddings"}, ())
    (full,) = same_op(op, attrs, [tf.cast(tf.stack(whole), shape.dtype), kernel, x], **plain)
    return cut_to_size(full, shape, reaches, options)
