"""Tests and workarounds for faults that several consumers have."""

import functools
import math

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.ranges import range_of
from tfx_passes.backends.legality.faults import Faults
from tfx_passes.ir import Node, Value
from tfx_passes.ir.kernels import AttrKey
from tfx_passes.ir.op_defs import op_def
from tfx_passes.lowerings.slices import masks_in, slice_by
from tfx_passes.lowerings.tensors import is_float, lasting_copy, masked, same_op, sizes
from tfx_passes.lowerings.windows import same_padding
from tfx_passes.ops.einsum import terms
from tfx_passes.ops.operands import channel_axis
from tfx_passes.ops.traits import DISTINCT_MARK, FEEDS, UNFOLDED_MARK

FILTERED = "Conv2D Conv3D Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNative"
SCATTERS = (
    "ScatterNd TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin "
    "TensorScatterUpdate"
)
_MOST_CONSTANT_NODES = 200


def numbers_of(value: Value) -> list[float] | None:
    constant = value.constant()
    return constant.numpy().ravel().tolist() if constant and constant.is_small else None


def cast_a_copy(x: tf.Tensor, DstT: tf.DType) -> tf.Tensor:
    return tf.cast(lasting_copy(x), DstT)


def on_copies(*operands: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    """The same op, out of reach of the patterns that an optimiser looks for around it."""
    copies = [x if tf.get_static_value(x) is not None else lasting_copy(x) for x in operands]
    return same_op(op, attrs, copies)[0]


def comes_from_constants(value: Value) -> bool:
    """Unlike ``is_folded``, this follows long chains, and those whose results we did not store."""
    found = [value.node]
    for node in found:  # Grows.
        if len(found) > _MOST_CONSTANT_NODES or not _can_fold(node.op):
            return False
        found += {operand.node for operand in node.inputs}.difference(found)
    return True


def is_folded(value: Value, steps: int = 8) -> bool:
    """Whether a converter computes ``value`` ahead, from constants a few ops before it."""
    pending = [(value, steps)]
    while pending:
        value, steps = pending.pop()
        node = value.source().node
        if not (steps and _can_fold(node.op)) or UNFOLDED_MARK in node.attrs:
            return False
        for operand in node.inputs:
            pending.append((operand, steps - 1))
    return True


@functools.cache
def _can_fold(op: str) -> bool:
    definition = op_def(op)
    if definition is None or op in FEEDS:
        return False
    return not (definition.is_stateful or definition.takes_functions)


def _has_open_filter(node: Node) -> bool:
    return not node.inputs[1].shape.is_fully_defined()


def pools_channels(node: Node) -> bool:
    channels = channel_axis(node.attrs["data_format"])
    return bool(node.attrs["ksize"][channels] > 1)


def may_repeat_indices(node: Node) -> bool:
    indices = node.inputs[0 if node.op == "ScatterNd" else 1]
    if DISTINCT_MARK in node.attrs:
        return False
    if (constant := indices.constant()) and constant.size:
        rows = constant.numpy().reshape(-1, constant.shape[-1])
        return len(np.unique(rows, axis=0)) < len(rows)
    return indices.shape.rank is None or indices.shape[:-1].num_elements() != 1


def is_not_eight_bits(node: Node) -> bool:
    """Weights stay as they are, for the converter to store as integers."""
    attrs = node.attrs
    if attrs["num_bits"] == 8 and is_folded(node.output):
        return False
    limits = [numbers_of(value) for value in node.inputs[1:]] or [[attrs["min"]], [attrs["max"]]]
    low, high = limits
    is_around_zero = low and high and max(low) <= 0 <= min(high) and low != high
    return attrs["num_bits"] != 8 or attrs["narrow_range"] or not is_around_zero


def has_bfloat16(node: Node) -> str | None:
    found = any(value.dtype is tf.bfloat16 for value in (*node.inputs, *node.outputs))
    return "has no bfloat16; run half-to-float" if found else None


def _is_one_number(value: Value) -> bool:
    constant = value.constant()
    return constant is not None and constant.size == 1 and not np.isnan(constant.numpy()).any()


def may_lose_nan(node: Node) -> bool:
    x, y = node.inputs
    return (
        is_float(node)
        and not is_folded(node.output)
        and x is not y
        and not (_is_one_number(x) or _is_one_number(y))
    )


def extreme_by_select(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    return tf.where((x >= y if op == "Maximum" else x <= y) | tf.math.is_nan(x), x, y)


def extreme_keeping_nan(x: tf.Tensor, axes: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    (extreme,) = same_op(op, attrs, [x, axes])
    keeps = dict(attrs)["keep_dims"]
    has_nan = tf.reduce_any(tf.math.is_nan(x), axes, keeps)
    reduced = tf.get_static_value(axes)
    if reduced is None or not all(x.shape[int(axis)] for axis in reduced.ravel()):
        extreme = masked(tf.size(x) > 0, extreme, -math.inf if op == "Max" else math.inf)
    return masked(~has_nan, extreme, math.nan)


def may_have_minus_infinity(node: Node) -> bool:
    return is_float(node) and range_of(node.inputs[0]).low == -math.inf and not pools_channels(node)


def pool_with_floor(x: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    return tf.maximum(same_op(op, attrs, [x])[0], x.dtype.min)


def _pads_beside_minus_infinity(node: Node) -> bool:
    is_padded = node.attrs["padding"] == b"SAME"
    return is_padded and may_have_minus_infinity(node)


def pad_then_pool(x: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    options = dict(attrs)
    pads = same_padding(sizes(x), options["strides"], [size - 1 for size in options["ksize"]])
    return same_op(op, attrs, [tf.pad(x, pads, constant_values=x.dtype.min)], padding=b"VALID")[0]


def makes_diagonal(einsum: Node) -> bool:
    result = terms(einsum.attrs["equation"])[1].replace(".", "")
    return len(set(result)) < len(result)


def skips_entries(node: Node) -> bool:
    attrs = node.attrs
    if attrs["padding"] != b"SAME":
        return False
    spatial = slice(1, -1) if attrs["data_format"].endswith(b"C") else slice(2, None)
    window = attrs["ksize"][spatial] if "ksize" in attrs else node.inputs[1].shape[:-2]
    return any(
        stride > size for stride, size in zip(attrs["strides"][spatial], window, strict=True)
    )


def enter_common(faults: Faults) -> None:
    """What all three consumers get wrong."""
    faults.add("Max Min", "passes over NaN", is_float, extreme_keeping_nan)
    faults.add(
        "MaxPool",
        "gives -inf where TensorFlow gives the lowest finite number",
        may_have_minus_infinity,
        pool_with_floor,
        needs_extremes=True,
    )
    faults.add(
        "MaxPool3D",
        "pads with -inf where TensorFlow pads with the lowest finite number",
        _pads_beside_minus_infinity,
        pad_then_pool,
    )


def _has_empty_ellipsis(node: Node) -> bool:
    rank, entries = node.inputs[0].shape.rank, node.inputs[1].shape.num_elements()
    if not node.attrs["ellipsis_mask"] or rank is None or entries is None:
        return False
    return bool(entries - 1 - node.attrs["new_axis_mask"].bit_count() == rank)


def _is_unusual_batch_norm(node: Node) -> bool:
    is_plain = not node.attrs["is_training"] and len(node.attrs["data_format"]) == 4
    has_constants = all(value.constant() for value in node.inputs[1:])
    return not (is_plain and has_constants) or any(value.users for value in node.outputs[1:])


def has_groups(node: Node) -> bool:
    channels = node.inputs[0].shape[channel_axis(node.attrs["data_format"])]
    return channels != node.inputs[1].shape[-2]


def _gathers_rows_of_strings(node: Node) -> bool:
    return node.output.dtype is tf.string and node.inputs[0].shape.rank != 1


def gather_by_position(
    params: tf.Tensor, indices: tf.Tensor, axis: tf.Tensor, batch_dims: int
) -> tf.Tensor:
    positions = tf.reshape(tf.range(tf.size(params)), tf.shape(params))
    chosen = tf.raw_ops.GatherV2(
        params=positions, indices=indices, axis=axis, batch_dims=batch_dims
    )
    return tf.gather(tf.reshape(params, [-1]), chosen)


def without_ellipsis(x: tf.Tensor, *limits: tf.Tensor, attrs: AttrKey) -> tf.Tensor:
    masks = masks_in(attrs)
    kept = [entry for entry in range(limits[0].shape[0]) if not masks.ellipsis_mask >> entry & 1]
    return slice_by(kept, x, limits, masks) if kept else x


def enter_converters(faults: Faults) -> None:
    """What TFLite and ONNX both get wrong."""
    faults.add(FILTERED, "needs the filter's shape; fix it with set-input-shapes", _has_open_filter)
    faults.add("Conv3D", "has no groups in three dimensions", has_groups)
    faults.add("MaxPool", "cannot pool over channels", pools_channels)
    faults.add(
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
        "normalises only images, by constants",
        _is_unusual_batch_norm,
    )
    faults.add(
        "GatherV2",
        "gathers strings only from a vector",
        _gathers_rows_of_strings,
        gather_by_position,
    )
    faults.add(
        "StridedSlice",
        "fails on an ellipsis that stands for no axis",
        _has_empty_ellipsis,
        without_ellipsis,
    )
