"""Special functions that take a loop: the tails of distributions, zeta and polygamma."""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import broadcast, masked, unless, with_slope_of, zero

_MOST_TERMS = 2000
_TINY = 1e-30
# The Bernoulli numbers of even index, each over the factorial of that index.
_CORRECTIONS = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160)


def _fraction(start: tf.Tensor, terms: Callable[[tf.Tensor], Sequence[tf.Tensor]]) -> tf.Tensor:
    """``start + a1 / (b1 + a2 / (b2 + ...))`` by Lentz's method; ``terms(n)`` gives an and bn."""
    precision = 1e-15 if start.dtype is tf.float64 else 3e-7

    def step(n: tf.Tensor, _: tf.Tensor, *state: tf.Tensor) -> list[tf.Tensor]:
        (value, upper, lower), (a, b) = state, terms(n)
        upper, lower = (unless(x == 0, x, _TINY) for x in (b + a / upper, b + a / lower))
        ratio = upper / lower
        # It stops only after a pair of terms, since a small one may be followed by a large one.
        goes_on = tf.reduce_any(tf.abs(ratio - 1) > precision) | (n < 32) | (n % 2 == 0)
        new = [tf.ensure_shape(x, start.shape) for x in (value * ratio, upper, lower)]
        return [n + 1, goes_on & (n < _MOST_TERMS), *new]

    start = unless(start == 0, start, _TINY)
    state = [tf.constant(1), tf.constant(True), start, start, tf.zeros_like(start) + 1 / _TINY]
    return tf.while_loop(lambda _, goes_on, *rest: goes_on, step, state)[2]


@lowers("Igamma", "Igammac")
def gamma(a: tf.Tensor, x: tf.Tensor, op: str) -> tf.Tensor:
    """Each side of the mode has a continued fraction for the part that is small there."""
    given_a, given_x = broadcast(a, x)
    is_usual = (given_a > 0) & (given_x > 0) & (given_x <= x.dtype.max)
    a, x = masked(is_usual, given_a, 1), masked(is_usual, given_x, 1)
    is_low = x < a + 1

    def terms(number: tf.Tensor) -> list[tf.Tensor]:
        n, half = tf.cast(number, x.dtype), tf.cast(number // 2, x.dtype)
        below = tf.where(number % 2 == 1, -(a + half), half) * x, a + n
        above = n * (a - n), x - a + 2 * n + 1
        return [tf.where(is_low, *pair) for pair in zip(below, above, strict=True)]

    weight = tf.exp(a * tf.math.log(x) - x - tf.math.lgamma(a))
    small = weight / _fraction(tf.where(is_low, a, x - a + 1), terms)
    is_lower_part = op == "Igamma"
    result = tf.where(is_low if is_lower_part else ~is_low, small, 1 - small)
    at_edge = tf.cast(given_x > 0 if is_lower_part else given_x == 0, x.dtype)
    slope = tf.cast((given_a == 1) & (given_x == 0), x.dtype) * (1 if is_lower_part else -1)
    at_edge += slope * masked(given_x == 0, given_x)
    return tf.where(is_usual, result, masked((given_a > 0) & (given_x >= 0), at_edge, math.nan))


@lowers("Betainc")
def beta(a: tf.Tensor, b: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Past the mode, it is 1 less the mirrored function."""
    a, b, given = broadcast(a, b, x)
    is_defined = (a > 0) & (b > 0) & (given >= 0) & (given <= 1)
    is_usual = is_defined & (given > 0) & (given < 1)
    slope = tf.where(given == 0, masked(a == 1, b), masked(b == 1, a))
    at_edge = with_slope_of(tf.stop_gradient(slope) * given, given)
    a, b, x = (masked(is_usual, each, 0.5) for each in (a, b, given))
    log_beta = tf.math.lgamma(a) + tf.math.lgamma(b) - tf.math.lgamma(a + b)
    weight = tf.exp(a * tf.math.log(x) + b * tf.math.log1p(-x) - log_beta)
    is_low = x < (a + 1) / (a + b + 2)
    a, b, x = tf.where(is_low, a, b), tf.where(is_low, b, a), tf.where(is_low, x, 1 - x)

    def terms(number: tf.Tensor) -> list[tf.Tensor]:
        n, half = tf.cast(number, x.dtype), tf.cast(number // 2, x.dtype)
        top = tf.where(number % 2 == 1, -(a + half) * (a + b + half), half * (b - half))
        return [top * x / ((a + n - 1) * (a + n)), tf.ones_like(x)]

    small = weight / a / _fraction(tf.ones_like(x), terms)
    result = tf.where(is_low, small, 1 - small)
    return tf.where(is_usual, result, masked(is_defined, at_edge, math.nan))


@lowers("Zeta")
def zeta(s: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
    """The first terms one by one, and the rest by the formula of Euler and Maclaurin."""
    s, q = broadcast(tf.stop_gradient(s), q)
    is_pole = (q <= 0) & (q == tf.floor(q))
    is_usual = (s > 1) & ~is_pole & ((q > 0) | (s == tf.floor(s)))
    at_pole = masked((s == 1) | ((s > 1) & is_pole & (s % 2 == 0)), math.inf + zero(s), math.nan)
    s, q = masked(is_usual, s, 2), masked(is_usual, q, 1)

    def add_term(k: tf.Tensor, total: tf.Tensor) -> list[tf.Tensor]:
        return [k + 1, tf.ensure_shape(total + (q + k) ** -s, total.shape)]

    def is_near(k: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
        return (k < 9) | (tf.reduce_any(q + k < 9) & (k < 2**24))

    count, total = tf.while_loop(is_near, add_term, [zero(q), tf.zeros_like(q + s)])
    z = q + count
    rest, factor = 0.5, s / z
    for k, weight in enumerate(_CORRECTIONS, 1):
        rest, factor = rest + weight * factor, factor * (s + 2 * k - 1) * (s + 2 * k) / (z * z)
    return tf.where(is_usual, total + z ** (1 - s) / (s - 1) + rest * z**-s, at_pole)


@lowers("Polygamma")
def polygamma(n: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    order = tf.stop_gradient(tf.maximum(n, 1))
    factor = (2 * (order % 2) - 1) * tf.exp(tf.math.lgamma(order + 1))
    result = tf.where(n == 0, tf.math.digamma(x), factor * zeta(order + 1, masked(n > 0, x, 1)))
    return masked((n >= 0) & (n == tf.floor(n)), result, math.nan)
