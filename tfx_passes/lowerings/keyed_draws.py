"""Stateless random numbers, made from Philox's 32-bit words just as the CPU's kernels make them."""

import math

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.lowerings.table import lowers

raw = tf.raw_ops
PHILOX = 1
_MANTISSA_BITS = {tf.bfloat16: 7, tf.float16: 10, tf.float32: 23}


@lowers("StatelessRandomUniform", "StatelessRandomNormal", "StatelessRandomUniformFullInt")
def from_seed(shape: tf.Tensor, seed: tf.Tensor, op: str, dtype: tf.DType) -> tf.Tensor:
    seed = tf.cast(seed, tf.int64) if seed.dtype.is_unsigned else seed
    key, counter = raw.StatelessRandomGetKeyCounter(seed=seed)
    return getattr(raw, f"{op}V2")(shape=shape, key=key, counter=counter, alg=PHILOX, dtype=dtype)


@lowers("StatelessRandomUniformInt")
def integers_from_seed(
    shape: tf.Tensor, seed: tf.Tensor, low: tf.Tensor, high: tf.Tensor
) -> tf.Tensor:
    key, counter = raw.StatelessRandomGetKeyCounter(seed=seed)
    return integers(shape, key, counter, None, low, high)


def _words(count: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, width: int) -> list[tf.Tensor]:
    """``width`` words for each of ``count`` results: all first ones, then all second ones."""
    shape = tf.reshape(tf.cast(count, tf.int32) * width, [1])
    words = raw.StatelessRandomUniformFullIntV2(
        shape=shape, key=key, counter=counter, alg=PHILOX, dtype=tf.uint32
    )
    return tf.unstack(tf.reshape(words, [-1, width]), width, 1)


def _fraction(words: list[tf.Tensor], dtype: tf.DType) -> tf.Tensor:
    if dtype is tf.float64:
        return (tf.cast(words[0] & 2**20 - 1, dtype) * 2**32 + tf.cast(words[1], dtype)) * 2.0**-52
    bits = _MANTISSA_BITS[dtype]
    return tf.cast(tf.cast(words[0] & 2**bits - 1, tf.float32) * 2.0**-bits, dtype)


@lowers("StatelessRandomUniformV2")
def uniform(
    shape: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, _: tf.Tensor, dtype: tf.DType
) -> tf.Tensor:
    words = _words(tf.reduce_prod(shape), key, counter, 1 + (dtype is tf.float64))
    return tf.reshape(_fraction(words, dtype), shape)


@lowers("StatelessRandomNormalV2")
def normal(
    shape: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, _: tf.Tensor, dtype: tf.DType
) -> tf.Tensor:
    """Two fractions give a radius and an angle, and those two results."""
    wide, width = (dtype, 2) if dtype is tf.float64 else (tf.float32, 1)
    count = tf.reduce_prod(shape)
    words = _words((count + 1) // 2, key, counter, 2 * width)
    radius = tf.sqrt(-2 * tf.math.log(tf.maximum(_fraction(words[:width], wide), 1e-7)))
    angle = 2 * math.pi * _fraction(words[width:], wide)
    pairs = tf.stack([radius * tf.sin(angle), radius * tf.cos(angle)], 1)
    return tf.cast(tf.reshape(tf.reshape(pairs, [-1])[:count], shape), dtype)


def is_not_plain_words(node: Node) -> bool:
    algorithm = node.inputs[3].constant()
    return node.output.dtype is not tf.uint32 or algorithm is None or algorithm.numpy() != PHILOX


@lowers("StatelessRandomUniformFullIntV2", applies=is_not_plain_words)
def any_integers(
    shape: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, _: object, dtype: tf.DType
) -> tf.Tensor:
    words = _words(tf.reduce_prod(shape), key, counter, dtype.size // 4)
    whole = words[0]
    if dtype.size == 8:
        whole = tf.cast(words[0], tf.uint64) + tf.cast(words[1], tf.uint64) * 2**32
    return tf.reshape(tf.bitcast(whole, dtype), shape)


@lowers("StatelessRandomUniformIntV2")
def integers(
    shape: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, _: object, low: tf.Tensor, high: tf.Tensor
) -> tf.Tensor:
    unsigned = tf.uint64 if low.dtype.size == 8 else tf.uint32
    drawn = any_integers(shape, key, counter, None, unsigned)
    return low + tf.bitcast(drawn % tf.bitcast(high - low, unsigned), low.dtype)


@lowers("StatelessRandomGetKeyCounterAlg")
def key_for_philox(seed: tf.Tensor) -> list[tf.Tensor]:
    return [*raw.StatelessRandomGetKeyCounter(seed=seed), tf.constant(PHILOX)]
