"""Local response and batch normalisation."""

import math
from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._autodiff import is_unused, pullback
from gradients.ops._grids import reshape, sizes
from gradients.registry import Forward, gradient


@gradient("LRNGrad", stock="raises")
def lrn_grad(forward: Forward, grad: tf.Tensor) -> Any:
    """Differentiates g n^-b - 2ab x S(g y / n), where n = bias + a S(x²) and S sums a window."""
    radius, bias, alpha, beta = map(forward.attr, ("depth_radius", "bias", "alpha", "beta"))
    shape = sizes(forward.inputs[1], 4)
    channels = tf.range(shape[3])
    band = tf.cast(raw.Abs(x=channels[:, None] - channels) <= radius, tf.float32)

    def flat(x: tf.Tensor) -> tf.Tensor:
        return reshape(tf.cast(x, tf.float32), math.prod(shape[:3]), shape[3])

    def backward(*inputs: tf.Tensor) -> tf.Tensor:
        g, x, y = map(flat, inputs)
        norm = bias + alpha * raw.MatMul(a=x * x, b=band)
        return g * norm**-beta - 2 * alpha * beta * x * raw.MatMul(a=g * y / norm, b=band)

    return pullback(backward, forward.inputs, flat(grad))


class _Channels:
    """Moves between the images of a batch norm and its vectors of one value a channel."""

    def __init__(self, forward: Forward, images: tf.Tensor) -> None:
        layout = forward.attr("data_format")
        shape = sizes(images, len(layout))
        self._axes = [axis for axis, letter in enumerate(layout) if letter != "C"]
        self._shape = [-1 if letter == "C" else 1 for letter in layout]
        self.count = tf.cast(math.prod(shape[axis] for axis in self._axes), tf.float32)

    def total(self, images: tf.Tensor) -> tf.Tensor:
        return raw.Sum(input=images, axis=self._axes)

    def mean(self, images: tf.Tensor) -> tf.Tensor:
        return raw.Mean(input=images, axis=self._axes)

    def spread(self, vector: tf.Tensor) -> tf.Tensor:
        return reshape(vector, *self._shape)


@gradient(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    stock="None for the mean and variance given; ignores those returned",
)
def fused_batch_norm(forward: Forward, *upstream: Any) -> Any:
    """Adds the gradients through the statistics, given and returned, to TensorFlow's.

    In training they are (1 - f) given + f batch, with Bessel's correction in the variance.
    """
    d_images, d_scale, d_offset, *_ = forward.stock(*upstream)
    images, scale, _, _, variance = forward.inputs
    d_mean, d_variance = (None if is_unused(grad) else grad for grad in upstream[1:3])
    if not forward.attr("is_training"):
        if forward.needs(3) or forward.needs(4):
            precision = raw.Reciprocal(x=variance + forward.attr("epsilon"))
            d_mean = _plus(-scale * raw.Sqrt(x=precision) * d_offset, d_mean)
            d_variance = _plus(-0.5 * scale * precision * d_scale, d_variance)
        return d_images, d_scale, d_offset, d_mean, d_variance

    factor = forward.attr("exponential_avg_factor")
    if d_mean is not None or d_variance is not None:
        channels, wide = _Channels(forward, images), tf.cast(images, tf.float32)
        total = tf.cast(d_images, tf.float32)
        if d_mean is not None:
            total += channels.spread(factor * d_mean / channels.count)
        if d_variance is not None:
            slope = 2 * factor * d_variance / raw.Maximum(x=channels.count - 1, y=1.0)
            total += channels.spread(slope) * (wide - channels.spread(channels.mean(wide)))
        d_images = tf.cast(total, images.dtype)
    if factor == 1:  # The statistics given are not read, and may be empty.
        return d_images, d_scale, d_offset, None, None
    given = (None if grad is None else (1 - factor) * grad for grad in (d_mean, d_variance))
    return d_images, d_scale, d_offset, *given


def _plus(x: tf.Tensor, y: tf.Tensor | None) -> tf.Tensor:
    return x if y is None else x + y


@gradient(
    "FusedBatchNormGrad",
    "FusedBatchNormGradV2",
    "FusedBatchNormGradV3",
    stock="None for the mean and variance; wrong at third order",
)
def fused_batch_norm_grad(forward: Forward, *upstream: Any) -> Any:
    """Differentiates the batch norm's gradient, written in plain ops."""
    training = forward.attr("is_training")
    channels = _Channels(forward, forward.inputs[1])

    def backward(g: tf.Tensor, images: tf.Tensor, scale: tf.Tensor, *given: tf.Tensor) -> Any:
        g, x = tf.cast(g, tf.float32), tf.cast(images, tf.float32)
        centred = x - channels.spread(channels.mean(x) if training else given[0])
        variance = channels.mean(raw.Square(x=centred)) if training else given[1]
        inverse = raw.Rsqrt(x=variance + forward.attr("epsilon"))
        d_offset, d_scale = channels.total(g), channels.total(g * centred) * inverse
        if training:
            g -= channels.spread(d_offset / channels.count)
            g -= channels.spread(d_scale * inverse / channels.count) * centred
        return [tf.cast(g * channels.spread(scale * inverse), images.dtype), d_scale, d_offset]

    # In training, the saved statistics are the batch's own, which `backward` works out again.
    grads = pullback(backward, forward.inputs[: 3 if training else 5], list(upstream[:3]))
    return grads + [None] * (len(forward.inputs) - len(grads))
