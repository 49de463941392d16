"""Colour spaces and adjustments."""

import tensorflow as tf

from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import clip, column, zero


def _hue_and_range(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The hue in turns, the largest channel, and its distance from the smallest."""
    red, green, blue = tf.unstack(images, 3, -1)
    top = tf.reduce_max(images, -1)
    spread = top - tf.reduce_min(images, -1)
    sixth = 1 / tf.where(spread > 0, spread, zero(top) + 1)
    others = tf.where(green == top, (blue - red) * sixth + 2, (red - green) * sixth + 4)
    hue = tf.where(red == top, (green - blue) * sixth, others) / 6
    return tf.where(hue < 0, hue + 1, hue), top, spread


def _colour(hue: tf.Tensor, top: tf.Tensor, spread: tf.Tensor) -> tf.Tensor:
    distance = tf.abs(6 * column(hue) - tf.constant([3, 2, 4], hue.dtype))
    signs, offsets = (tf.constant(row, hue.dtype) for row in ([1, -1, -1], [-1, 2, 2]))
    return column(top) - column(spread) * (1 - clip(signs * distance + offsets, 0, 1))


def _saturation(top: tf.Tensor, spread: tf.Tensor) -> tf.Tensor:
    return tf.where(top > 0, spread / tf.where(top > 0, top, zero(top) + 1), zero(top))


@lowers("RGBToHSV")
def rgb_to_hsv(images: tf.Tensor) -> tf.Tensor:
    hue, top, spread = _hue_and_range(images)
    return tf.stack([hue, _saturation(top, spread), top], -1)


@lowers("HSVToRGB")
def hsv_to_rgb(images: tf.Tensor) -> tf.Tensor:
    hue, saturation, top = tf.unstack(images, 3, -1)
    return _colour(hue, top, saturation * top)


@lowers("AdjustHue")
def adjust_hue(images: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
    hue, top, spread = _hue_and_range(images)
    return _colour(hue + delta - tf.floor(hue + delta), top, spread)


@lowers("AdjustSaturation")
def adjust_saturation(images: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    hue, top, spread = _hue_and_range(images)
    return _colour(hue, top, clip(_saturation(top, spread) * factor, 0, 1) * top)


@lowers("AdjustContrastv2")
def adjust_contrast(images: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    mean = tf.reduce_mean(images, [-3, -2], keepdims=True)
    return (images - mean) * factor + mean
