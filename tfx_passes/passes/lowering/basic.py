"""Lowerings of shape and elementwise ops."""

from __future__ import annotations

import tensorflow as tf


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


def clip_by_value(t: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.Maximum(x=tf.raw_ops.Minimum(x=t, y=high), y=low)
