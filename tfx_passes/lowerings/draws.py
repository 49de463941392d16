"""Random ops, made of uniform draws. They keep their distribution, but not their numbers."""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import clip

# For a shape, float32 numbers from 0 to below 1. A rule calls it once, since it may be seeded.
Fractions = Callable[[tf.Tensor], tf.Tensor]


def _several(count: int, shape: tf.Tensor, fractions: Fractions) -> list[tf.Tensor]:
    drawn = fractions(tf.stack([count, tf.cast(tf.reduce_prod(shape), tf.int32)]))
    return [tf.reshape(row, shape) for row in tf.unstack(drawn, count)]


def _uniform(shape: tf.Tensor, dtype: tf.DType, fractions: Fractions) -> tf.Tensor:
    drawn = fractions(shape)
    if dtype.size < 4:  # Rounding must not make a 1.
        drawn = tf.floor(drawn * 1024) / 1024
    return tf.cast(drawn, dtype)


def _normal(shape: tf.Tensor, dtype: tf.DType, fractions: Fractions) -> tf.Tensor:
    first, second = _several(2, shape, fractions)
    return tf.cast(tf.sqrt(-2 * tf.math.log(1 - first)) * tf.cos(2 * math.pi * second), dtype)


def _truncated(shape: tf.Tensor, dtype: tf.DType, fractions: Fractions) -> tf.Tensor:
    centred = (2 * fractions(shape) - 1) * math.erf(math.sqrt(2))
    return tf.cast(clip(math.sqrt(2) * tf.math.erfinv(centred), -2, 2), dtype)


def _integers(
    shape: tf.Tensor, low: tf.Tensor, high: tf.Tensor, dtype: tf.DType, fractions: Fractions
) -> tf.Tensor:
    bits = tf.zeros([], tf.int64)
    for drawn in _several(3, shape, fractions):
        bits = bits * 2**21 + tf.cast(drawn * 2**21, tf.int64)
    low, high = tf.cast(low, tf.int64), tf.cast(high, tf.int64)
    return tf.cast(low + bits % (high - low), dtype)


def _classes(
    logits: tf.Tensor, count: tf.Tensor, dtype: tf.DType, fractions: Fractions
) -> tf.Tensor:
    totals = tf.cumsum(tf.nn.softmax(tf.cast(logits, tf.float32)), 1)
    drawn = fractions(tf.stack([tf.shape(logits)[0], count])) * totals[:, -1:]
    is_passed = tf.expand_dims(totals[:, :-1], 1) <= tf.expand_dims(drawn, 2)
    return tf.cast(tf.reduce_sum(tf.cast(is_passed, tf.int32), 2), dtype)


def _shuffled(rows: tf.Tensor, dtype: tf.DType, fractions: Fractions) -> tf.Tensor:
    if rows.shape.rank == 0:
        return rows
    keys = fractions(tf.shape(rows)[:1])
    return tf.gather(rows, tf.math.top_k(keys, tf.size(keys)).indices)


FROM_FRACTIONS: dict[str, Callable[..., tf.Tensor]] = {
    "Multinomial": _classes,
    "RandomShuffle": _shuffled,
    "RandomStandardNormal": _normal,
    "RandomUniform": _uniform,
    "RandomUniformInt": _integers,
    "TruncatedNormal": _truncated,
}


def _uniform_op(shape: tf.Tensor, seeds: dict[str, int]) -> tf.Tensor:
    return tf.raw_ops.RandomUniform(shape=shape, dtype=tf.float32, **seeds)


@lowers("RandomShuffle", "RandomUniformInt", "TruncatedNormal")
def by_uniform(
    *operands: tf.Tensor, op: str, seed: int, seed2: int, dtype: tf.DType | None = None
) -> tf.Tensor:
    fractions = functools.partial(_uniform_op, seeds={"seed": seed, "seed2": seed2})
    return FROM_FRACTIONS[op](*operands, dtype or operands[-1].dtype, fractions)
