"""Selects and gathers that come out of tf2onnx and onnxruntime with wrong values."""

from __future__ import annotations

import tensorflow as tf

from tfx_passes.ir import Node


def is_arithmetic_select(node: Node) -> bool:
    """tf2onnx computes ``c * t + (1 - c) * e``, so that an inf on the side not taken gives NaN."""
    condition = node.inputs[0]
    is_open = condition.source().node.op != "IsNan" and condition.constant() is None
    return node.output.dtype in (tf.float32, tf.float64) and is_open


def _as_nan_test(condition: tf.Tensor) -> tf.Tensor:
    """The same condition, in a form for which tf2onnx uses a real select."""
    return tf.raw_ops.IsNan(x=tf.raw_ops.Sqrt(x=-tf.cast(condition, tf.float32)))


def select(condition: tf.Tensor, t: tf.Tensor, e: tf.Tensor) -> tf.Tensor:
    if condition.shape.rank == 1 and (t.shape.rank or 0) > 1:
        return select_v2(tf.reshape(condition, [-1] + [1] * (t.shape.rank - 1)), t, e)
    return tf.raw_ops.Select(condition=_as_nan_test(condition), x=t, y=e)


def select_v2(condition: tf.Tensor, t: tf.Tensor, e: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.SelectV2(condition=_as_nan_test(condition), t=t, e=e)


def gathers_rows_of_strings(node: Node) -> bool:
    """onnxruntime copies only the first string of each row."""
    return node.output.dtype is tf.string and node.inputs[0].shape.rank != 1


def gather_by_position(
    params: tf.Tensor, indices: tf.Tensor, axis: tf.Tensor, batch_dims: int
) -> tf.Tensor:
    positions = tf.reshape(tf.range(tf.size(params)), tf.shape(params))
    chosen = tf.raw_ops.GatherV2(
        params=positions, indices=indices, axis=axis, batch_dims=batch_dims
    )
    return tf.gather(tf.reshape(params, [-1]), chosen)
