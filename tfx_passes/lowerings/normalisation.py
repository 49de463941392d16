"""Batch normalisation and cross-entropy."""

import tensorflow as tf

from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import along, column, masked, rank, with_slope_of, zero
from tfx_passes.ops.operands import channel_axis


@lowers("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(*operands: tf.Tensor, op: str, attrs: AttrKey) -> list[tf.Tensor]:
    """The result, the running statistics, and those that the gradient op takes."""
    (given, scale, offset, mean, variance), options = operands, dict(attrs)
    x, axis = tf.cast(given, scale.dtype), channel_axis(options["data_format"])
    running = [mean, variance]
    if options["is_training"]:
        others = [other for other in range(rank(x)) if other != axis % rank(x)]
        mean = tf.reduce_mean(x, others)
        variance = tf.reduce_mean(tf.square(x - along(mean, axis, x)), others)
        count = tf.cast(tf.size(x) // tf.size(mean), x.dtype)
        fresh, share = (
            [mean, variance * count / tf.maximum(count - 1, 1)],
            options["exponential_avg_factor"],
        )
        if share != 1:
            fresh = [
                (1 - share) * old + share * new for old, new in zip(running, fresh, strict=True)
            ]
        running = fresh
    factor = scale * tf.math.rsqrt(variance + options["epsilon"])
    y = (x - along(mean, axis, x)) * along(factor, axis, x) + along(offset, axis, x)
    rest = [*running, mean, variance, *[tf.zeros([], scale.dtype)] * op.endswith("V3")]
    return [tf.cast(y, given.dtype), *map(tf.stop_gradient, rest)]


@lowers("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm_grad(
    *operands: tf.Tensor, epsilon: float, data_format: bytes, is_training: bool
) -> list[tf.Tensor]:
    """The gradients for the operand, the scale and the offset, and two results without entries."""
    given, x, scale = operands[:3]
    dy, x, axis = tf.cast(given, scale.dtype), tf.cast(x, scale.dtype), channel_axis(data_format)
    others = [other for other in range(rank(x)) if other != axis % rank(x)]

    def gradients(mean: tf.Tensor, variance: tf.Tensor) -> list[tf.Tensor]:
        factor = along(tf.math.rsqrt(variance + epsilon), axis, x)
        normalised, slope = (x - along(mean, axis, x)) * factor, dy
        if is_training:
            slope -= tf.reduce_mean(dy, others, True)
            slope -= normalised * tf.reduce_mean(dy * normalised, others, True)
        return [slope * factor * along(scale, axis, x), tf.reduce_sum(dy * normalised, others)]

    dx, dscale = saved = gradients(*map(tf.stop_gradient, operands[3:5]))
    if is_training:  # For a second derivative, the statistics follow from the operand.
        dx, dscale = map(with_slope_of, gradients(*tf.nn.moments(x, others)), saved)
    nothing = tf.zeros([0], scale.dtype)
    return [tf.cast(dx, given.dtype), dscale, tf.reduce_sum(dy, others), nothing, nothing]


@lowers("SoftmaxCrossEntropyWithLogits")
def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
    logs = tf.nn.log_softmax(logits)
    # The op's gradient takes the labels to add up to 1.
    missing = tf.stop_gradient(1 - tf.reduce_sum(labels, -1))
    losses = -tf.reduce_sum(labels * logs, -1)
    losses += with_slope_of(missing * (logits - logs)[:, 0], zero(logs))
    return [losses, tf.exp(logs) - tf.stop_gradient(labels)]


@lowers("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
    logs = tf.nn.log_softmax(logits)
    is_label = column(tf.cast(labels, tf.int32)) == tf.range(tf.shape(logits)[1])
    losses = -tf.reduce_sum(masked(is_label, logs), -1)
    return [losses, tf.exp(logs) - tf.cast(is_label, logits.dtype)]
