"""Derivatives of the incomplete gamma and beta functions in their parameters.

These have no closed form, but each is an integral over a tail of the distribution. In
``u = log t`` for the gamma, and ``u = logit t`` for the beta, the density is smooth and
log-concave, so a fixed number of nodes serves all parameters. With no loop to converge, the sums
can be differentiated again, and compiled. Everything here is float64.
"""

import numpy as np
import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import constant, where

_NODES = 64
_FIRST_NODE = -3.4  # Nearer to the end than this, the integral has 1e-14 of its mass.
_DECAY = 40.0  # The tail is cut where the density has fallen by e to this power.


def _column(x: tf.Tensor) -> tf.Tensor:
    return raw.ExpandDims(input=x, axis=-1)


def _sum(x: tf.Tensor) -> tf.Tensor:
    return raw.Sum(input=x, axis=-1)


def _nodes(slope: tf.Tensor, curvature: tf.Tensor, reach: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Distances from the tail's end, and weights, along a new last axis.

    The log density falls with ``slope`` and ``curvature`` at the end, and by ``_DECAY`` within
    ``reach``. The rule is the trapezoidal one in ``t``, for distances ``scale * exp(t - exp(-t))``.
    """
    slope, curvature, reach = (raw.StopGradient(input=x) for x in (slope, curvature, reach))
    scale = 1 / (1 + raw.Abs(x=slope) + raw.Sqrt(x=curvature))
    reach = raw.Minimum(x=reach, y=_DECAY / raw.Maximum(x=slope, y=constant(1e-300, slope)))
    step = _column(raw.Log(x=reach / scale) + 0.2 - _FIRST_NODE) / (_NODES - 1)
    t = _FIRST_NODE + step * np.arange(_NODES, dtype=np.float64)
    squeeze = raw.Exp(x=-t)
    distance = _column(scale) * raw.Exp(x=t - squeeze)
    return distance, step * distance * (1 + squeeze)


def _left_reach(a: tf.Tensor) -> tf.Tensor:
    return (_DECAY + 2) / a + 10 * raw.Rsqrt(x=a)


def gamma_curvature_over_density(a: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """The second derivative of ``P(a, x)`` in ``a``, over the density at ``x > 0``.

    Apart, both underflow far out in a tail.
    """
    left = x < a + 1
    side = where(left, -1, raw.OnesLike(x=a + x))
    reach = where(left, _left_reach(a), raw.Minimum(x=10 * raw.Rsqrt(x=x), y=constant(4, x)))
    distance, weight = _nodes(side * (x - a), x, reach)
    shift = _column(side) * distance
    density = raw.Exp(x=_column(a) * shift - _column(x) * raw.Expm1(x=shift))
    score = _column(raw.Log(x=x) - raw.Digamma(x=a)) + shift
    trigamma = raw.Polygamma(a=constant(1, a), x=a)
    return -side * x * _sum(weight * density * (score * score - _column(trigamma)))


def beta_slopes(a: tf.Tensor, b: tf.Tensor, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The derivatives of ``I(a, b, x)`` in ``a`` and in ``b``, for ``0 < x < 1``."""
    # I(a, b, x) = 1 - I(b, a, 1 - x) makes a left tail of a right one.
    mirrored = x > (a + 1) / (a + b + 2)

    def mirror(p: tf.Tensor, q: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return where(mirrored, q, p), where(mirrored, p, q)

    a, b = mirror(a, b)
    log_x, log_rest = mirror(raw.Log(x=x), raw.Log1p(x=-x))
    x, rest = mirror(x, 1 - x)
    distance, weight = _nodes(
        a * rest - b * x, (a + b) * x * rest, _left_reach(a) + 10 * raw.Rsqrt(x=b + 1)
    )
    # At a node, t = x exp(-distance) / norm and 1 - t = (1 - x) / norm.
    log_norm = raw.Log(x=_column(rest) + _column(x) * raw.Exp(x=-distance))
    log_t, log_other = _column(log_x) - distance - log_norm, _column(log_rest) - log_norm
    mass = weight * raw.Exp(x=_column(a) * log_t + _column(b) * log_other - _column(log_beta(a, b)))
    both = raw.Digamma(x=a + b)
    da = _sum(mass * (log_t + _column(both - raw.Digamma(x=a))))
    db = _sum(mass * (log_other + _column(both - raw.Digamma(x=b))))
    return where(mirrored, -db, da), where(mirrored, -da, db)


def log_beta(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return raw.Lgamma(x=a) + raw.Lgamma(x=b) - raw.Lgamma(x=a + b)
