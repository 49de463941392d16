"""The ops that only gradients use, in terms of ordinary ones."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772


def broadcast_gradient_args(s0: tf.Tensor, s1: tf.Tensor) -> list[tf.Tensor]:
    """The axes along which each shape is broadcast: all where it is 1, unless the two are equal."""
    rank = tf.maximum(tf.size(s0), tf.size(s1))
    if None not in (s0.shape.num_elements(), s1.shape.num_elements()):
        rank = max(s0.shape.num_elements(), s1.shape.num_elements())
    a, b = (tf.concat([tf.ones([rank - tf.size(s)], s.dtype), s], 0) for s in (s0, s1))
    mismatches = tf.reduce_sum(tf.cast(tf.not_equal(a, b), tf.int32))
    differ = tf.logical_or(mismatches > 0, tf.not_equal(tf.size(s0), tf.size(s1)))
    masks = (tf.logical_and(tf.equal(shape, 1), differ) for shape in (a, b))
    return [tf.cast(tf.reshape(tf.where(mask), [-1]), s0.dtype) for mask in masks]


def shape_n(*operands: Any) -> list[tf.Tensor]:
    *tensors, out_type = operands
    return [tf.raw_ops.Shape(input=tensor, out_type=out_type) for tensor in tensors]


def tanh_grad(y: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    return dy * (1 - y * y)


def sigmoid_grad(y: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    return dy * y * (1 - y)


def sqrt_grad(y: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    return 0.5 * dy / y


def rsqrt_grad(y: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    return -0.5 * (dy * y) * (y * y)


def reciprocal_grad(y: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    return -dy * (y * y)


def relu_grad(dy: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return dy * tf.cast(x > 0, dy.dtype)


def relu6_grad(dy: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return dy * tf.cast((x > 0) & (x < 6), dy.dtype)


def leaky_relu_grad(dy: tf.Tensor, x: tf.Tensor, alpha: float) -> tf.Tensor:
    return tf.where(x > 0, dy, dy * alpha)


def elu_grad(dy: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.where(y < 0, dy * (y + 1), dy)


def selu_grad(dy: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.where(y < 0, dy * (y + _SELU_SCALE * _SELU_ALPHA), dy * _SELU_SCALE)


def softplus_grad(dy: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return dy * tf.sigmoid(x)


def softsign_grad(dy: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return dy / tf.square(1 + tf.abs(x))


def bias_add_grad(dy: tf.Tensor, data_format: bytes) -> tf.Tensor:
    rank = tf.rank(dy) if dy.shape.rank is None else dy.shape.rank
    if data_format == b"NHWC":
        return tf.reduce_sum(dy, tf.range(rank - 1))
    return tf.reduce_sum(dy, tf.concat([[0], tf.range(2, rank)], 0))


def strided_slice_grad(
    shape: tf.Tensor,
    begin: tf.Tensor,
    end: tf.Tensor,
    strides: tf.Tensor,
    dy: tf.Tensor,
    *masks: int,
) -> tf.Tensor:
    """Slicing a tensor of positions in the same way tells where each entry belongs."""
    count = tf.cast(tf.reduce_prod(shape), tf.int32)
    positions = tf.strided_slice(tf.reshape(tf.range(count), shape), begin, end, strides, *masks)
    flat = tf.scatter_nd(tf.reshape(positions, [-1, 1]), tf.reshape(dy, [-1]), [count])
    return tf.reshape(flat, shape)


def dynamic_stitch(*operands: tf.Tensor) -> tf.Tensor:
    """The gradient of a reduction builds shapes with this; tf2onnx takes only simple cases."""
    indices, data = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    row = tf.shape(data[0])[tf.rank(indices[0]) :]
    targets = tf.concat([tf.reshape(part, [-1]) for part in indices], 0)
    pieces = [
        tf.reshape(d, tf.concat([[tf.size(i)], row], 0)) for i, d in zip(indices, data, strict=True)
    ]
    blank = tf.zeros(tf.concat([[1], row], 0), data[0].dtype)
    # The last piece for each position wins, and the blank where there is none.
    count = tf.reduce_max(tf.concat([[-1], targets], 0)) + 1
    ranks = tf.concat([tf.zeros([count], tf.int32), tf.range(tf.size(targets)) + 1], 0)
    positions = tf.concat([tf.range(count), targets], 0)
    winners = tf.math.unsorted_segment_max(tf.cast(ranks, tf.float64), positions, count)
    return tf.gather(tf.concat([blank, *pieces], 0), tf.cast(winners, tf.int32))
