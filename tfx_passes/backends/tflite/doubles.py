"""Arithmetic in float64 on numbers that come from integers, as in ``ceil(height / 32)``.

TFLite can only cast and bitcast float64. So we compute with the bits, and round as IEEE 754 does.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfx_passes.backends.tflite.faults import KERNELS
from tfx_passes.ir import Node
from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.tensors import clip, masked, same_op
from tfx_passes.lowerings.words import shifted_right

_UNIT = 2**52  # The bits below the exponent.
_BIAS = 1075
_INFINITY = 2047 * _UNIT
_SIGN = tf.int64.min


class _Parts(NamedTuple):
    """``sign * mantissa * 2**exponent``. As in TensorFlow, a subnormal number counts as 0."""

    sign: tf.Tensor
    mantissa: tf.Tensor
    exponent: tf.Tensor


def _size(bits: tf.Tensor) -> tf.Tensor:
    return tf.where(bits < 0, bits - _SIGN, bits)


def _parts(bits: tf.Tensor) -> _Parts:
    field = shifted_right(_size(bits), 52)
    mantissa = masked(field > 0, bits % _UNIT + _UNIT)
    return _Parts(1 - 2 * tf.cast(bits < 0, tf.int64), mantissa, field - _BIAS)


def _of_integer(number: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(tf.cast(number, tf.float64), tf.int64)


def _rounded(number: tf.Tensor, exponent: tf.Tensor) -> tf.Tensor:
    """The bits of ``number * 2**exponent``. The cast does the rounding."""
    size = _size(_of_integer(number))
    field = shifted_right(size, 52) + exponent
    size = masked(
        (field > 0) & (number != 0), masked(field < 2047, size + exponent * _UNIT, _INFINITY)
    )
    return tf.where(number < 0, size + _SIGN, size)


def _with_remainder(number: tf.Tensor, remainder: tf.Tensor) -> tf.Tensor:
    """A further bit says whether anything was cut off, which breaks a seeming tie."""
    return 2 * number + tf.cast(remainder != 0, tf.int64)


def _product(x: _Parts, y: _Parts) -> tf.Tensor:
    (a1, a0), (b1, b0) = ((shifted_right(m, 26), m % 2**26) for m in (x.mantissa, y.mantissa))
    middle = a1 * b0 + a0 * b1 + shifted_right(a0 * b0, 26)
    top = a1 * b1 * 2**8 + shifted_right(middle, 18)
    number = _with_remainder(top, x.mantissa * y.mantissa % 2**44)
    return _rounded(x.sign * y.sign * number, x.exponent + y.exponent + 43)


def _quotient(x: _Parts, y: _Parts) -> tf.Tensor:
    """Long division, with digits of ten bits."""
    top, rest, divisor = tf.zeros([], tf.int64), x.mantissa, tf.maximum(y.mantissa, _UNIT)
    for _ in range(6):
        whole, rest = rest * 2**10, rest * 2**10 % divisor
        digit = tf.round(tf.cast(whole - rest, tf.float32) / tf.cast(divisor, tf.float32))
        top = top * 2**10 + tf.cast(digit, tf.int64)
    return _rounded(x.sign * y.sign * _with_remainder(top, rest), x.exponent - y.exponent - 61)


def _sum(x: _Parts, y: _Parts) -> tf.Tensor:
    exponent = tf.maximum(x.exponent, y.exponent)
    powers = tf.constant([2**n for n in range(63)], tf.int64)

    def aligned(term: _Parts) -> tf.Tensor:
        whole, unit = term.mantissa * 2**8, tf.gather(powers, clip(exponent - term.exponent, 0, 62))
        return term.sign * _with_remainder(whole // unit, whole % unit)

    return _rounded(aligned(x) + aligned(y), exponent - 9)


def _rough(bits: tf.Tensor) -> tf.Tensor:
    """A float32 with the same sign, which is also zero, infinite or NaN if the number is."""
    size = _size(bits)
    kinds = tf.cast(tf.stack([size >= _UNIT, size >= _INFINITY, size > _INFINITY]), tf.int32)
    choices = tf.constant([0, 1, math.inf, math.nan, -0.0, -1, -math.inf, math.nan])
    return tf.gather(choices, tf.reduce_sum(kinds, 0) + 4 * tf.cast(bits < 0, tf.int32))


def _arithmetic(
    exact: Callable[..., tf.Tensor], rough: Callable[..., tf.Tensor], x: tf.Tensor, y: tf.Tensor
) -> tf.Tensor:
    a, b = _rough(x), _rough(y)
    is_usual = tf.math.is_finite(a) & tf.math.is_finite(b)
    if exact is not _sum:
        is_usual &= (a != 0) & (b != 0)
    special = tf.bitcast(tf.cast(rough(a, b), tf.float64), tf.int64)
    return tf.where(is_usual, exact(_parts(x), _parts(y)), special)


def _compared(compare: Callable[..., tf.Tensor], x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    a, b = (tf.where(bits < 0, -_size(bits), bits) for bits in (x, y))
    return compare(a, b) & (_size(x) <= _INFINITY) & (_size(y) <= _INFINITY)


def _extreme(compare: Callable[..., tf.Tensor], x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.where(_compared(compare, x, y) | (_size(x) > _INFINITY), x, y)


def _whole(compare: Callable[..., tf.Tensor], step: int, x: tf.Tensor) -> tf.Tensor:
    has_fraction = _size(x) < _BIAS * _UNIT
    cut = tf.cast(tf.bitcast(masked(has_fraction, x), tf.float64), tf.int64)
    moved = cut + step * tf.cast(_compared(compare, x, _of_integer(cut)), tf.int64)
    return tf.where(has_fraction, _of_integer(moved), x)


def _nearest(x: tf.Tensor) -> tf.Tensor:
    """Beside 2**52, a sum has no room for a fraction."""
    huge = x - _size(x) + _BIAS * _UNIT
    nearest = _sum(_parts(_sum(_parts(x), _parts(huge))), _parts(huge + _SIGN))
    return tf.where(_size(x) < _BIAS * _UNIT, nearest, x)


_add = functools.partial(_arithmetic, _sum, tf.add)
_multiply = functools.partial(_arithmetic, _product, tf.multiply)
_ON_BITS: dict[str, Callable[..., tf.Tensor]] = {
    "Abs": _size,
    "AddV2": _add,
    "Ceil": functools.partial(_whole, tf.greater, 1),
    "Equal": functools.partial(_compared, tf.equal),
    "Floor": functools.partial(_whole, tf.less, -1),
    "Greater": functools.partial(_compared, tf.greater),
    "GreaterEqual": functools.partial(_compared, tf.greater_equal),
    "Less": functools.partial(_compared, tf.less),
    "LessEqual": functools.partial(_compared, tf.less_equal),
    "Maximum": functools.partial(_extreme, tf.greater),
    "Minimum": functools.partial(_extreme, tf.less),
    "Mul": _multiply,
    "Neg": lambda x: x + _SIGN,
    "NotEqual": lambda x, y: ~_compared(tf.equal, x, y),
    "RealDiv": functools.partial(_arithmetic, _quotient, tf.divide),
    "Rint": _nearest,
    "Round": _nearest,
    "Square": lambda x: _multiply(x, x),
    "Sub": lambda x, y: _add(x, y + _SIGN),
}
_MOVES = ("ConcatV2", "Pack", "SelectV2", "StridedSlice", "Unpack")
_TRANSPARENT = {*_ON_BITS, *_MOVES, "Bitcast", "Cast", "Const", "ExpandDims", "Identity", "Reshape"}


def _comes_from_integers(node: Node) -> bool:
    """Bits have no gradient, and are slow; the data of a float64 model should not go this way."""
    pending = [value for value in node.inputs if value.dtype is tf.float64]
    seen = set(pending)
    while pending:
        source = pending.pop().node
        if source.op not in _TRANSPARENT:
            return False
        fresh = {value for value in source.inputs if value.dtype.is_floating} - seen
        seen |= fresh
        pending += fresh
    return bool(seen)


@KERNELS.avoids(" ".join((*_ON_BITS, *_MOVES)), "has no float64", _comes_from_integers)
def on_bits(*operands: tf.Tensor, op: str, attrs: AttrKey) -> list[tf.Tensor]:
    bits = [tf.bitcast(x, tf.int64) if x.dtype is tf.float64 else x for x in operands]
    results = same_op(op, attrs, bits, T=tf.int64) if op in _MOVES else [_ON_BITS[op](*bits)]
    return [y if y.dtype is tf.bool else tf.bitcast(y, tf.float64) for y in results]
