"""Ragged tensors. Gradients are dense, since forward mode cannot take IndexedSlices."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import unbroadcast
from gradients.ops._grids import reshape, take
from gradients.registry import Forward, gradient


@gradient("RaggedGather", stock="raises in forward mode")
def ragged_gather(forward: Forward, *upstream: Any) -> Any:
    """Makes TensorFlow's gradient dense."""
    *splits, slices, indices = forward.stock(*upstream)
    d_values = raw.UnsortedSegmentSum(
        data=slices.values, segment_ids=slices.indices, num_segments=slices.dense_shape[0]
    )
    return *splits, d_values, indices


@gradient("RaggedTensorToTensor", stock="raises in forward mode, and for a stretched default")
def ragged_to_tensor(forward: Forward, grad: tf.Tensor) -> Any:
    """Sends each gradient back to the value that was put there, or else to the default."""
    _, values, default, *partitions = forward.inputs
    kinds = forward.attr("row_partition_types")
    outer = 1 + sum(kind != "FIRST_DIM_SIZE" for kind in kinds)
    shape, values_shape = tf.shape(grad), tf.shape(values)

    def to_tensor(shape: tf.Tensor, values: tf.Tensor, default: Any) -> tf.Tensor:
        return raw.RaggedTensorToTensor(
            shape=shape,
            values=values,
            default_value=default,
            row_partition_tensors=partitions,
            row_partition_types=kinds,
        )

    sources = to_tensor(shape[:outer], tf.range(values_shape[0]), -1)
    d_values = raw.UnsortedSegmentSum(data=grad, segment_ids=sources, num_segments=values_shape[0])
    d_default = None
    if forward.needs(2):
        filled = to_tensor(shape, tf.zeros_like(values, tf.bool), True)
        d_default = unbroadcast(tf.where(filled, grad, 0), default)
    return None, d_values, d_default, *[None] * len(partitions)


@gradient("RaggedRange", stock="None", keeps_tensors=True)
def ragged_range(forward: Forward, _: Any, grad: tf.Tensor) -> Any:
    """Differentiates start + k · delta; the limits only set the lengths, and get zero."""
    starts, limits, deltas = forward.inputs
    splits = reshape(forward.outputs[0], -1)
    rows = tf.ragged.row_splits_to_segment_ids(splits)
    steps = tf.cast(tf.range(tf.size(rows, splits.dtype)) - take(splits, rows), grad.dtype)
    d_starts, d_deltas = (
        raw.UnsortedSegmentSum(data=x, segment_ids=rows, num_segments=tf.size(splits) - 1)
        for x in (grad, grad * steps)
    )
    return unbroadcast(d_starts, starts), raw.ZerosLike(x=limits), unbroadcast(d_deltas, deltas)
