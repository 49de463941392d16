"""Image resizing by gathers, one axis at a time."""

from __future__ import annotations

import tensorflow as tf


def _scale(length: tf.Tensor, size: tf.Tensor, align_corners: bool) -> tf.Tensor:
    spare = tf.cast(size > 1, tf.int32) if align_corners else 0
    return tf.cast(length - spare, tf.float32) / tf.cast(size - spare, tf.float32)


def resize_bilinear(
    images: tf.Tensor, size: tf.Tensor, align_corners: bool, half_pixel_centers: bool
) -> tf.Tensor:
    result = tf.cast(images, tf.float32)
    for axis in (2, 1):  # Columns first, as the kernel does.
        length, count = tf.shape(images)[axis], size[axis - 1]
        shift = 0.5 if half_pixel_centers else 0.0
        positions = tf.cast(tf.range(count), tf.float32)
        source = (positions + shift) * _scale(length, count, align_corners) - shift
        below = tf.gather(result, tf.maximum(tf.cast(tf.floor(source), tf.int32), 0), axis=axis)
        upper = tf.minimum(tf.cast(tf.math.ceil(source), tf.int32), length - 1)
        weight = tf.reshape(source - tf.floor(source), [-1] + [1] * (3 - axis))
        result = below + (tf.gather(result, upper, axis=axis) - below) * weight
    return result


def resize_nearest_neighbor(
    images: tf.Tensor, size: tf.Tensor, align_corners: bool, half_pixel_centers: bool
) -> tf.Tensor:
    result = images
    for axis in (1, 2):
        length, count = tf.shape(images)[axis], size[axis - 1]
        positions = tf.cast(tf.range(count), tf.float32) + (0.5 if half_pixel_centers else 0.0)
        source = positions * _scale(length, count, align_corners)
        nearest = tf.cast(tf.floor(source + 0.5 if align_corners else source), tf.int32)
        result = tf.gather(result, tf.minimum(nearest, length - 1), axis=axis)
    return result
