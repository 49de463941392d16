"""Integer arithmetic, of which each consumer has another part."""

import functools

import numpy as np
import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.lowerings.flattening import by_rows
from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import broadcast, clip, count_below, is_integer, zero

raw = tf.raw_ops
_FEW = 8


def _is_signed(node: Node) -> bool:
    return is_integer(node) and not node.inputs[0].dtype.is_unsigned


@lowers("Round", applies=is_integer)
def unchanged(x: tf.Tensor) -> tf.Tensor:
    return x


@lowers("Abs", applies=_is_signed)
def absolute(x: tf.Tensor) -> tf.Tensor:
    return tf.maximum(x, -x)


@lowers("Sign", applies=_is_signed)
def sign(x: tf.Tensor) -> tf.Tensor:
    return clip(x, -1, 1)


@lowers("Relu6", applies=is_integer)
def relu6(x: tf.Tensor) -> tf.Tensor:
    return tf.where(x > 6, zero(x) + 6, tf.maximum(x, 0))  # A clip would be fused again.


@lowers("FloorDiv", applies=_is_signed)
def floor_divide(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    quotient = raw.TruncateDiv(x=x, y=y)
    return quotient - tf.cast((quotient * y != x) & ((x < 0) != (y < 0)), x.dtype)


@lowers("FloorMod", applies=_is_signed)
def floor_modulo(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return x - raw.FloorDiv(x=x, y=y) * y


@lowers("Mod", "TruncateMod", applies=is_integer)
def truncate_modulo(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return x - raw.TruncateDiv(x=x, y=y) * y


@lowers("Invert")
def invert(x: tf.Tensor) -> tf.Tensor:
    return tf.constant(x.dtype.max if x.dtype.is_unsigned else -1, x.dtype) - x


@lowers("BitwiseAnd", "BitwiseOr", applies=lambda node: node.output.dtype.size <= 4)
def by_exclusive_or(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    """``x + y = (x ^ y) + 2 (x & y)``, taken in halves so that nothing overflows."""
    dtype, x, y = x.dtype, tf.cast(x, tf.int32), tf.cast(y, tf.int32)
    either = raw.BitwiseXor(x=x, y=y)
    a, b, c = (raw.RightShift(x=value, y=1) for value in (x, y, either))
    both = a + b - c + (x - a - a) * (y - b - b)
    return tf.cast(both if op == "BitwiseAnd" else raw.BitwiseXor(x=both, y=either), dtype)


def _powers_of_two(exponents: tf.Tensor, count: int, dtype: tf.DType) -> tf.Tensor:
    """The ops take a shift to be at least 0 and less than the type's width."""
    powers = tf.constant([2**n if n < 63 else -(2**63) for n in range(count)], tf.int64)
    return tf.cast(tf.gather(powers, clip(tf.cast(exponents, tf.int64), 0, count - 1)), dtype)


def _fits_int64(node: Node) -> bool:
    return node.output.dtype is not tf.uint64


@lowers("LeftShift", applies=_fits_int64)
def left_shift(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return x * _powers_of_two(y, 8 * x.dtype.size, x.dtype)


@lowers("RightShift", applies=_is_signed)
def right_shift(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    bits = 8 * x.dtype.size - 1
    shifted = raw.FloorDiv(x=x, y=_powers_of_two(y, bits, x.dtype))
    return tf.where(y < bits, shifted, clip(x, -1, zero(x)))


def _reads_a_float(node: Node) -> bool:
    # A float that was made of bits may be any NaN or too small, and would not give them back.
    is_given = node.inputs[0].dtype is tf.float32 and node.inputs[0].source().node.op != "Bitcast"
    return is_given and node.output.dtype in (tf.int32, tf.uint32)


@lowers("Bitcast", applies=_reads_a_float)
def bits(x: tf.Tensor, type: tf.DType) -> tf.Tensor:
    """Keras finds the sign of a zero this way. Every NaN gives the bits of the usual one."""
    size, powers = tf.reshape(tf.abs(x), [1, -1]), np.exp2(np.arange(-126, 128)).astype(np.float32)
    exponent = count_below(tf.constant(powers[None]), size, or_equal=True)
    unit = tf.gather(powers, tf.maximum(exponent - 1, 0))
    finite = (
        tf.cast(tf.minimum(size / unit, 2) * 2**23, tf.int32) + tf.maximum(exponent - 1, 0) * 2**23
    )
    positive = tf.where(tf.math.is_nan(x), 0x7FC00000, tf.reshape(finite, tf.shape(x)))
    return tf.cast(tf.where((x < 0) | (1 / x < 0), positive + tf.int32.min, positive), type)


@lowers("Pow", applies=is_integer)
def power(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """By repeated squaring, which wraps around as the kernel does."""

    def step(result: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, ...]:
        half = y // 2
        return result * (1 + (y - 2 * half) * (x - 1)), x * x, half

    exponents = tf.get_static_value(y)
    if exponents is not None:
        state = tf.ones([], x.dtype), x, y
        for _ in range(int(exponents.max(initial=1)).bit_length()):
            state = step(*state)
        return state[0]
    x, y = broadcast(x, y)
    start = [tf.reshape(each, [-1]) for each in (tf.ones_like(x), x, y)]
    bits = x.dtype.max.bit_length()
    result = tf.while_loop(lambda *_: True, step, tuple(start), maximum_iterations=bits)[0]
    return tf.reshape(result, tf.shape(x))


@lowers("Sum", "Prod", applies=is_integer)
def reduce_exactly(x: tf.Tensor, axes: tf.Tensor, op: str, keep_dims: bool) -> tf.Tensor:
    """A few entries one by one, and more by a running total."""
    combine, scan, neutral = (
        (tf.add, tf.cumsum, 0) if op == "Sum" else (tf.multiply, tf.math.cumprod, 1)
    )

    def total(rows: tf.Tensor) -> tf.Tensor:
        if rows.shape[1] and rows.shape[1] <= _FEW:
            return functools.reduce(combine, tf.unstack(rows, axis=1))
        start = tf.fill([tf.shape(rows)[0], 1], tf.constant(neutral, x.dtype))
        return scan(tf.concat([start, rows], 1), 1)[:, -1]

    return by_rows(x, axes, keep_dims, total)


@lowers("Mean", applies=is_integer)
def mean(x: tf.Tensor, axes: tf.Tensor, keep_dims: bool) -> tf.Tensor:
    total = tf.reduce_sum(tf.cast(x, tf.int64), axes, keep_dims)
    count = tf.maximum(tf.size(x) // tf.maximum(tf.size(total), 1), 1)
    return tf.cast(raw.TruncateDiv(x=total, y=tf.cast(count, tf.int64)), x.dtype)
