"""Exponentials, logarithms and their kin.

Each side of a select gets operands on which it is finite, or its gradient would be NaN.
"""

import functools
import math

import numpy as np
import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.lowerings.table import is_real, lowers
from tfx_passes.lowerings.tensors import magnitude, masked, unless, with_sign_of, zero

SELU_SCALE = 1.0507009873554805
SELU_ALPHA = 1.6732632423543772


@lowers("Expm1")
def expm1(x: tf.Tensor) -> tf.Tensor:
    """Near 0, ``exp(x) - 1`` would lose its digits."""
    is_near = tf.abs(x) < 0.06
    near = masked(is_near, x)
    series = functools.reduce(lambda total, n: (1 + total) * near / n, range(9, 0, -1), zero(x))
    return tf.where(is_near, series, tf.exp(x) - 1)


@lowers("Log1p")
def log1p(x: tf.Tensor) -> tf.Tensor:
    """Near 0, the series of ``2 atanh(x / (2 + x))``."""
    is_near = tf.abs(x) < 0.1
    s = masked(is_near, x) / (2 + masked(is_near, x))
    series = functools.reduce(lambda total, n: 1 / n + s * s * total, range(11, 0, -2), zero(x))
    return tf.where(is_near, 2 * s * series, tf.math.log(1 + x))


@lowers("Softplus")
def softplus(x: tf.Tensor) -> tf.Tensor:
    return masked(x >= 0, x) + log1p(tf.exp(-magnitude(x)))


@lowers("Selu")
def selu(x: tf.Tensor) -> tf.Tensor:
    return SELU_SCALE * tf.where(x < 0, SELU_ALPHA * (tf.exp(masked(x < 0, x)) - 1), x)


def _has_finite_logarithm(node: Node) -> bool:
    y, low = node.inputs[1].constant(), 0 if node.op == "Xlogy" else -1
    if y is None or not is_real(node):
        return False
    return bool(np.all((low < y.numpy()) & (y.numpy() < np.inf)))


@lowers("Xlogy", "Xlog1py", applies=_has_finite_logarithm)
def times_logarithm(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    """Without a select, so that later passes see the constant."""
    return x * (tf.math.log(y) if op == "Xlogy" else tf.math.log1p(y))


@lowers("Xlogy", "Xlog1py", "Xdivy")
def zero_at_zero(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    function = {"Xlogy": tf.math.log, "Xlog1py": tf.math.log1p, "Xdivy": tf.math.reciprocal}[op]
    counts = (x != 0) | (tf.abs(function(y)) <= x.dtype.max)
    safe = masked(counts, y, 1)
    if op != "Xdivy":
        return x * function(safe)
    # A consumer's select may lose the sign of a zero, which decides that of the infinity.
    return tf.where((y == 0) & counts, tf.stop_gradient(x / y), x / safe)


@lowers("Tan")
def tan(x: tf.Tensor) -> tf.Tensor:
    return tf.sin(x) / tf.cos(x)


@lowers("Atan")
def atan(x: tf.Tensor) -> tf.Tensor:
    return tf.atan2(x, tf.ones_like(x))


@lowers("Asin", "Acos")
def arc(x: tf.Tensor, op: str) -> tf.Tensor:
    other = tf.sqrt((1 - x) * (1 + x))
    return tf.atan2(x, other) if op == "Asin" else tf.atan2(other, x)


def _halves(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """``exp(|x|) / 2`` and ``exp(-|x|) / 2``."""
    return tf.exp(magnitude(x) - math.log(2)), tf.exp(-magnitude(x) - math.log(2))


@lowers("Cosh")
def cosh(x: tf.Tensor) -> tf.Tensor:
    return tf.add(*_halves(x))


@lowers("Sinh")
def sinh(x: tf.Tensor) -> tf.Tensor:
    near = masked(tf.abs(x) < 1, x)
    far = with_sign_of(x, tf.subtract(*_halves(x)))
    return tf.where(tf.abs(x) < 1, (expm1(near) - expm1(-near)) / 2, far)


def _logarithm_far_out(x: tf.Tensor, near: tf.Tensor) -> tf.Tensor:
    return tf.where(x >= 1e9, tf.math.log(masked(x >= 1e9, x, 1)) + math.log(2), near)


@lowers("Asinh")
def asinh(x: tf.Tensor) -> tf.Tensor:
    size = magnitude(x)
    near = unless(size >= 1e9, size)
    near = log1p(near + near * near / (1 + tf.sqrt(1 + near * near)))
    return with_sign_of(x, _logarithm_far_out(size, near))


@lowers("Acosh")
def acosh(x: tf.Tensor) -> tf.Tensor:
    near = unless(x >= 1e9, x, 2)
    return _logarithm_far_out(x, log1p(near - 1 + tf.sqrt(near - 1) * tf.sqrt(near + 1)))


@lowers("Atanh")
def atanh(x: tf.Tensor) -> tf.Tensor:
    return (log1p(x) - log1p(-x)) / 2


@lowers("Atan2")
def atan2(y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """The arc tangent of the smaller over the larger, turned into its octant."""
    across, up = (tf.where(_has_sign_bit(z), -z, z) for z in (x, y))
    is_steep = up > across
    smaller, larger = tf.where(is_steep, across, up), tf.where(is_steep, up, across)
    is_corner = (smaller > x.dtype.max) & (larger > x.dtype.max)
    angle = tf.atan(masked(~is_corner, smaller, 1) / masked(~is_corner & (larger != 0), larger, 1))
    angle = tf.where(is_steep, math.pi / 2 - angle, angle)
    angle = tf.where(_has_sign_bit(x), math.pi - angle, angle)
    return tf.where(_has_sign_bit(y), -angle, angle)


def _has_sign_bit(x: tf.Tensor) -> tf.Tensor:
    return (x < 0) | (1 / x < 0)
