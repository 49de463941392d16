"""Special functions in float32, from series and from polynomials fitted to Python's own."""

import functools
import math
from collections.abc import Callable, Iterable
from statistics import NormalDist

import numpy as np
import tensorflow as tf
from numpy.polynomial import Chebyshev, chebyshev

from tfx_passes.ir import Node
from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import clip, column, magnitude, masked, unless, with_sign_of

_SHIFT = 4  # From here on, Stirling's series is as good as float32.


def _is_single(node: Node) -> bool:
    return node.output.dtype in (tf.float32, tf.float16)


def _polynomial(x: tf.Tensor, coefficients: Iterable[float]) -> tf.Tensor:
    """The lowest power comes first."""
    return functools.reduce(lambda total, c: total * x + c, list(map(float, coefficients))[::-1])


def _fitted(
    function: Callable[[float], float], x: tf.Tensor, low: float, high: float, degree: int
) -> tf.Tensor:
    series = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    # A little past the ends, so that the slope there is not cut off by rounding.
    scaled = clip((x - (low + high) / 2) * (2 / (high - low)), -1.0001, 1.0001)
    return _polynomial(scaled, chebyshev.cheb2poly(series.coef))


def _tail(z: tf.Tensor) -> tf.Tensor:
    """``erfc(z) = t exp(p(t) - z²)`` for ``z >= 0``, with ``t = 2 / (2 + z)``."""

    def exponent(t: float) -> float:
        return math.log(math.erfc(2 / t - 2) / t) + (2 / t - 2) ** 2

    z = unless(z > 11, z, 11)
    t = 2 / (2 + z)
    return t * tf.exp(_fitted(exponent, t, 0.16, 1, 9) - z * z)


@lowers("Erfc", applies=_is_single)
def erfc(x: tf.Tensor) -> tf.Tensor:
    tail = _tail(magnitude(x))
    return tf.where(x < 0, 2 - tail, tail)


@lowers("Erf", applies=_is_single)
def erf(x: tf.Tensor) -> tf.Tensor:
    near = masked(tf.abs(x) < 0.5, x)
    near *= _fitted(lambda square: math.erf(square**0.5) / square**0.5, near * near, 0, 0.25, 4)
    return tf.where(tf.abs(x) < 0.5, near, with_sign_of(x, 1 - _tail(magnitude(x))))


def _inverse_erf(x: tf.Tensor, complement: tf.Tensor) -> tf.Tensor:
    """``complement`` is ``1 - x²``, which the caller knows more exactly."""

    def ratio(w: float) -> float:
        size = math.sqrt(-math.expm1(-w))
        return -NormalDist().inv_cdf(math.exp(-w) / (2 + 2 * size)) / math.sqrt(2) / size

    w = -tf.math.log(complement)
    root = tf.sqrt(tf.maximum(w, 1))
    far = root * _fitted(lambda inverse: ratio(inverse**-2) * inverse, 1 / root, 0.097, 0.45, 9)
    return tf.where(complement < 0, math.nan, x * tf.where(w < 5, _fitted(ratio, w, 0, 5, 8), far))


@lowers("Erfinv", applies=_is_single)
def erfinv(x: tf.Tensor) -> tf.Tensor:
    return _inverse_erf(x, (1 - x) * (1 + x))


@lowers("Ndtri", applies=_is_single)
def ndtri(p: tf.Tensor) -> tf.Tensor:
    return math.sqrt(2) * _inverse_erf(2 * p - 1, 4 * p * (1 - p))


def _turn(x: tf.Tensor) -> tf.Tensor:
    return math.pi * (x - tf.round(x))


@lowers("Lgamma", applies=_is_single)
def lgamma(x: tf.Tensor) -> tf.Tensor:
    positive = tf.where(x < 0, 1 - x, x)
    z = positive + _SHIFT
    series = _polynomial(1 / (z * z), [1 / 12, -1 / 360, 1 / 1260]) / z + math.log(2 * math.pi) / 2
    stirling = (z - 0.5) * (tf.math.log(z) - 1) - 0.5 + series
    value = stirling - sum(tf.math.log(positive + k) for k in range(_SHIFT))
    reflected = tf.math.log(math.pi / tf.abs(tf.sin(_turn(masked(x < 0, x, 0.5))))) - value
    is_infinite = (x > x.dtype.max) | (x < -(2.0**24))  # So far down, every float is a pole.
    return tf.where(is_infinite, tf.abs(x) * 1e32, tf.where(x < 0, reflected, value))


@lowers("Digamma", applies=_is_single)
def digamma(x: tf.Tensor) -> tf.Tensor:
    positive = tf.where(x <= 0, 1 - x, x)
    z = positive + _SHIFT
    series = _polynomial(1 / (z * z), [0, 1 / 12, -1 / 120, 1 / 252, -1 / 240])
    value = tf.math.log(z) - 0.5 / z - series - sum(1 / (positive + k) for k in range(_SHIFT))
    turn = _turn(masked(x <= 0, x, 0.5))
    reflected = value - math.pi * tf.cos(turn) / tf.sin(turn)
    at_pole = masked(x == 0, tf.constant(-math.inf), math.nan)
    return tf.where(x <= 0, tf.where(x == tf.round(x), at_pole, reflected), value)


@lowers("BesselI0e", "BesselI1e", "BesselI0", "BesselI1", applies=_is_single)
def bessel_i(x: tf.Tensor, op: str) -> tf.Tensor:
    """The mean over a half circle that defines it; far out, the asymptotic series."""
    order, size = int("1" in op), magnitude(x)
    large = unless(size < 20, size, 20)
    angles = (np.arange(16) + 0.5) * np.pi / 16
    terms = tf.exp(column(size) * (np.cos(angles) - 1).astype(np.float32))
    near = tf.reduce_mean(terms * np.sin(angles) ** (2 * order), -1) * (size if order else 1.0)
    factors = [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 5)]
    far = _polynomial(1 / large, np.cumprod([1, *factors])) / tf.sqrt(2 * math.pi * large)
    scaled = tf.where(size < 20, near, far)
    scaled = with_sign_of(x, scaled) if order else scaled
    if op == "BesselI0e":  # It has a corner at 0, where the kernel's slope is 0.
        return masked(x != 0, scaled, 1)
    return scaled if op.endswith("e") else scaled * tf.exp(size)
