"""Ops that pick or pool values by their order."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._grids import reshape, take
from gradients.registry import Forward, gradient


def _flat_positions(indices: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Where ``indices`` into the last axis of ``x`` lie once ``x`` is flattened."""
    shape = tf.shape(x, tf.int64)
    rows = tf.range(raw.Prod(input=shape[:-1], axis=0))
    starts = raw.Reshape(tensor=rows * shape[-1], shape=tf.concat([shape[:-1], [1]], 0))
    return reshape(starts + tf.cast(indices, tf.int64), -1)


def _scatter(grad: tf.Tensor, indices: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    flat = raw.UnsortedSegmentSum(
        data=reshape(grad, -1), segment_ids=_flat_positions(indices, x), num_segments=tf.size(x)
    )
    return raw.Reshape(tensor=flat, shape=tf.shape(x))


@gradient("TopKV2", stock="raises unless the indices are int32")
def top_k(forward: Forward, grad: tf.Tensor, d_indices: Any) -> Any:
    """Sends each value's gradient back to its index, of whichever integer type."""
    indices = forward.outputs[1]
    if indices.dtype == tf.int32:
        return forward.stock(grad, d_indices)
    return _scatter(grad, indices, forward.inputs[0]), None


@gradient("ApproxTopK", stock="raises for unknown sizes")
def approx_top_k(forward: Forward, grad: tf.Tensor, d_indices: Any) -> Any:
    """Sends each value's gradient back to its index, by the sizes at run time."""
    x, indices = forward.inputs[0], forward.outputs[1]
    if x.shape.is_fully_defined():
        return forward.stock(grad, d_indices)
    axes = tf.range(tf.rank(x))
    axis, last = forward.attr("reduction_dimension") % tf.rank(x), tf.rank(x) - 1
    swap = tf.where(raw.Equal(x=axes, y=axis), last, tf.where(axes < last, axes, axis))
    swapped = (raw.Transpose(x=y, perm=swap) for y in (grad, indices, x))
    return raw.Transpose(x=_scatter(*swapped), perm=swap)


@gradient("IsotonicRegression", stock="raises unless the input is a matrix with a known row count")
def isotonic_regression(forward: Forward, grad: tf.Tensor, _: Any) -> Any:
    """Averages the gradient over each run of values that was pooled."""
    dtype = forward.attr("T")
    if not dtype.is_floating:
        return None
    runs, flat = _flat_positions(forward.outputs[1], grad), reshape(grad, -1)
    totals, counts = (
        take(raw.UnsortedSegmentSum(data=x, segment_ids=runs, num_segments=tf.size(flat)), runs)
        for x in (flat, tf.ones_like(flat, tf.int32))
    )
    means = tf.cast(totals / tf.cast(counts, totals.dtype), dtype)
    return raw.Reshape(tensor=means, shape=tf.shape(grad))
