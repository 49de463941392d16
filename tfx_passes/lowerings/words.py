"""Unsigned arithmetic on the bits of int64 tensors, since few consumers have uint64."""

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import broadcast, columns_of, sizes

xor = tf.bitwise.bitwise_xor


def signed(number: int, bits: int = 64) -> int:
    """The signed number with the bits of an unsigned one."""
    return int((number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1))


def as_signed(x: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(x, tf.int64 if x.dtype.size == 8 else tf.int32) if x.dtype.is_unsigned else x


def halves(x: tf.Tensor) -> list[tf.Tensor]:
    """The low and the high word, as int32."""
    return columns_of(tf.bitcast(x, tf.int32), 2)


def unsigned(word: tf.Tensor) -> tf.Tensor:
    """The value of an int32's bits."""
    return tf.cast(word, tf.int64) + tf.cast(word < 0, tf.int64) * 2**32


def joined(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return unsigned(low) + tf.cast(high, tf.int64) * 2**32


def shifted_right(x: tf.Tensor, count: int) -> tf.Tensor:
    """With zeros coming in. A word times a power of two has the wanted bits in its high half."""
    low, high = map(unsigned, halves(x))
    if count >= 32:
        return unsigned(halves(high * 2 ** (64 - count))[1])
    return high * 2 ** (32 - count) + unsigned(halves(low * 2 ** (32 - count))[1])


def rotated_right(x: tf.Tensor, count: int) -> tf.Tensor:
    return shifted_right(x, count) + x * signed(2 ** (64 - count))


def remainder(x: tf.Tensor, divisor: tf.Tensor) -> tf.Tensor:
    """Of two numbers that are both read without a sign."""
    half = shifted_right(x, 1)
    rest = half % divisor
    reduced = rest - (divisor - rest) + (x - half - half)
    by_huge = tf.where((x < 0) & (x >= divisor), x - divisor, x)
    return tf.where(divisor < 0, by_huge, tf.where(reduced < 0, reduced + divisor, reduced))


def is_between_integers(node: Node) -> bool:
    old, new = node.inputs[0].dtype, node.output.dtype
    return all(dtype.is_integer and dtype.size >= 4 for dtype in (old, new))


@lowers("Bitcast", applies=is_between_integers)
def same_bits(x: tf.Tensor, type: tf.DType) -> tf.Tensor:
    """A cast between integers keeps the low bits."""
    if x.dtype.size < type.size:
        x = joined(*tf.unstack(tf.cast(x, tf.int32), 2, -1))
    elif x.dtype.size > type.size:
        x = tf.cast(x, tf.int64)
        low = tf.cast(x, tf.int32)
        high = tf.truncatediv(x - unsigned(low), 2**32)
        x = tf.stack([low, tf.cast(high, tf.int32)], -1)
    return tf.cast(x, type)


@lowers("BitwiseAnd", "BitwiseOr", "BitwiseXor", applies=lambda n: n.output.dtype is tf.int64)
def word_by_word(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    x, y = broadcast(x, y)
    a, b = (tf.bitcast(tf.reshape(each, [-1]), tf.int32) for each in (x, y))
    return tf.reshape(tf.bitcast(getattr(tf.raw_ops, op)(x=a, y=b), tf.int64), sizes(x))


@lowers("PopulationCount")
def count_ones(x: tf.Tensor) -> tf.Tensor:
    """A product with a power of two moves one bit to the sign."""
    width = 8 * x.dtype.size
    factors = tf.constant([signed(2 ** (63 - bit)) for bit in range(width)], tf.int64)
    moved = tf.reshape(tf.cast(as_signed(x) if width > 16 else x, tf.int64), [-1, 1]) * factors
    return tf.cast(tf.reshape(tf.reduce_sum(tf.cast(moved < 0, tf.int32), 1), sizes(x)), tf.uint8)
