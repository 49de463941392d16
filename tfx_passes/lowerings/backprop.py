"""The ops that only gradients use, in terms of ordinary ones."""

import tensorflow as tf

from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import masked, unless
from tfx_passes.lowerings.transcendental import SELU_ALPHA, SELU_SCALE


@lowers("BroadcastGradientArgs")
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


@lowers("ShapeN")
def shape_n(*tensors: tf.Tensor, out_type: tf.DType) -> list[tf.Tensor]:
    return [tf.raw_ops.Shape(input=tensor, out_type=out_type) for tensor in tensors]


@lowers("ConcatOffset")
def concat_offsets(axis: tf.Tensor, *shapes: tf.Tensor) -> list[tf.Tensor]:
    rank = tf.size(shapes[0])
    is_joined = tf.cast(tf.range(rank) == axis % rank, shapes[0].dtype)
    offsets = [tf.zeros_like(shapes[0])]
    for shape in shapes[:-1]:
        offsets.append(offsets[-1] + shape * is_joined)
    return offsets


@lowers("TanhGrad")
def tanh_grad(y: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    return dy * (1 - y * y)


@lowers("SigmoidGrad")
def sigmoid_grad(y: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    return dy * y * (1 - y)


@lowers("SqrtGrad")
def sqrt_grad(y: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    return tf.math.multiply_no_nan(0.5 / y, dy)


@lowers("RsqrtGrad")
def rsqrt_grad(y: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    return tf.math.multiply_no_nan(-0.5 * y * y * y, dy)


@lowers("ReciprocalGrad")
def reciprocal_grad(y: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    return tf.math.multiply_no_nan(-y * y, dy)


@lowers("ReluGrad")
def relu_grad(dy: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return dy * tf.cast(x > 0, dy.dtype)


@lowers("Relu6Grad")
def relu6_grad(dy: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return dy * tf.cast((x > 0) & (x < 6), dy.dtype)


@lowers("LeakyReluGrad")
def leaky_relu_grad(dy: tf.Tensor, x: tf.Tensor, alpha: float) -> tf.Tensor:
    return tf.where(x > 0, dy, dy * alpha)


@lowers("EluGrad")
def elu_grad(dy: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return dy * masked(y < 0, y + 1, 1)


@lowers("SeluGrad")
def selu_grad(dy: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return dy * unless(y >= 0, y + SELU_SCALE * SELU_ALPHA, SELU_SCALE)


@lowers("SoftplusGrad")
def softplus_grad(dy: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return dy * tf.sigmoid(x)


@lowers("SoftsignGrad")
def softsign_grad(dy: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return dy / tf.square(1 + tf.abs(x))


@lowers("BiasAddGrad")
def bias_add_grad(dy: tf.Tensor, data_format: bytes) -> tf.Tensor:
    rank = tf.rank(dy) if dy.shape.rank is None else dy.shape.rank
    if data_format == b"NHWC":
        return tf.reduce_sum(dy, tf.range(rank - 1))
    return tf.reduce_sum(dy, tf.concat([[0], tf.range(2, rank)], 0))


@lowers("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(*operands: tf.Tensor) -> tf.Tensor:
    """The gradient of a reduction builds shapes with this."""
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
    winners = tf.math.unsorted_segment_max(ranks, positions, count)
    return tf.gather(tf.concat([blank, *pieces], 0), winners)
