"""Special functions, in the arguments and at the orders that TensorFlow leaves out."""

import math

import numpy as np
import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import cast, constant, equals, unbroadcast, where
from gradients.ops._tails import beta_slopes, gamma_curvature_over_density, log_beta
from gradients.registry import Forward, gradient

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...
_ZETA_TERMS = 12


def _doubles(forward: Forward) -> list[tf.Tensor]:
    return [cast(x, tf.float64) for x in forward.inputs]


def _chain(forward: Forward, index: int, grad: tf.Tensor, slope: tf.Tensor) -> tf.Tensor:
    """The gradient of input ``index`` of an elementwise op whose derivative in it is ``slope``."""
    others = list(forward.inputs)
    operand = others.pop(index)
    return unbroadcast(raw.Mul(x=grad, y=cast(slope, grad.dtype)), operand, *others)


@gradient("Betainc", stock="None for `a` and `b`")
def betainc(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Differentiates in ``a`` and ``b`` too, by quadrature in float64.

    With the beta density ``p``, and integrals from 0 to ``x``:

        dI/da = ∫ (log t - ψ(a) + ψ(a + b)) p(t) dt
        dI/db = ∫ (log(1 - t) - ψ(b) + ψ(a + b)) p(t) dt        dI/dx = p(x)
    """
    gradients: list[tf.Tensor | None] = [None, None, None]
    if forward.needs(0) or forward.needs(1):
        a, b, x = _doubles(forward)
        at_an_end = equals(x, 0) | equals(x, 1)
        for index, slope in enumerate(beta_slopes(a, b, where(at_an_end, 0.5, x))):
            gradients[index] = _chain(forward, index, grad, where(at_an_end, 0, slope))
    if forward.needs(2):
        a, b, x = forward.inputs
        log_density = raw.Xlogy(x=a - 1, y=x) + raw.Xlog1py(x=b - 1, y=-x) - log_beta(a, b)
        gradients[2] = _chain(forward, 2, grad, raw.Exp(x=log_density))
    return gradients


@gradient("IgammaGradA", stock="no gradient, so none at second order for Igamma and Igammac")
def igamma_grad_a(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor]:
    """Differentiates by quadrature in float64.

    For ``z = dP/da``, with the gamma density ``p`` and the score ``s(t) = log t - ψ(a)``:

        dz/da = ∫ (s(t)**2 - ψ'(a)) p(t) dt, from 0 to x        dz/dx = s(x) p(x)
    """
    a, x = _doubles(forward)
    at_an_end = equals(x, 0) | equals(x, math.inf)
    x = where(at_an_end, 1, x)
    log_x = raw.Log(x=x)
    density = where(at_an_end, 0, raw.Exp(x=(a - 1) * log_x - x - raw.Lgamma(x=a)))
    return [
        _chain(forward, 0, grad, density * gamma_curvature_over_density(a, x)),
        _chain(forward, 1, grad, density * (log_x - raw.Digamma(x=a))),
    ]


@gradient("RandomGammaGrad", stock="no gradient, so none at second order for gamma samples")
def random_gamma_grad(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor]:
    """Differentiates the implicit reparameterisation again.

    For ``z = -(dP/da) / p(x)``, with the gamma density ``p`` and the score ``s = log x - ψ(a)``:

        dz/da = -(d²P/da²) / p(x) - z s        dz/dx = -s - z ((a - 1) / x - 1)
    """
    a, x = _doubles(forward)
    z = cast(forward.outputs[0], tf.float64)
    underflowed = equals(x, 0)
    x = where(underflowed, 1, x)
    score = raw.Log(x=x) - raw.Digamma(x=a)
    slopes = (-gamma_curvature_over_density(a, x) - z * score, -score - z * ((a - 1) / x - 1))
    return [_chain(forward, i, grad, where(underflowed, 0, s)) for i, s in enumerate(slopes)]


@gradient("Zeta", stock="None for the exponent")
def zeta(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Differentiates in the exponent too, by the Euler-Maclaurin formula in float64.

    ``dζ/ds = -Σ log(q + k) (q + k) ** -s`` and ``dζ/dq = -s ζ(s + 1, q)``. For a negative ``q``
    the function exists at whole ``s`` only, and the first is NaN.
    """
    s, q = forward.inputs
    return [
        _chain(forward, 0, grad, _zeta_slope(*_doubles(forward))) if forward.needs(0) else None,
        _chain(forward, 1, grad, -s * raw.Zeta(x=s + 1, q=q)) if forward.needs(1) else None,
    ]


def _zeta_slope(s: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
    logs = raw.Log(x=q[..., None] + np.arange(_ZETA_TERMS, dtype=np.float64))
    head = raw.Sum(input=logs * raw.Exp(x=-s[..., None] * logs), axis=-1)
    # The other terms sum to w ** -s times `rest`.
    w = q + _ZETA_TERMS
    rest, rest_slope = w / (s - 1) + 0.5, -w / raw.Square(x=s - 1)
    rising, rising_slope = s / w, 1 / w  # s (s + 1) ... (s + 2j - 2) / w ** (2j - 1)
    for j, bernoulli in enumerate(_BERNOULLI, 1):
        coefficient = bernoulli / math.factorial(2 * j)
        rest, rest_slope = rest + coefficient * rising, rest_slope + coefficient * rising_slope
        factor = (s + (2 * j - 1)) * (s + 2 * j) / (w * w)
        rising_slope = rising_slope * factor + rising * (2 * s + (4 * j - 1)) / (w * w)
        rising *= factor
    log_w = raw.Log(x=w)
    return where(s < 1, math.nan, raw.Exp(x=-s * log_w) * (rest_slope - log_w * rest) - head)


@gradient("Spence", stock="NaN at second order at 1")
def spence(forward: Forward, grad: tf.Tensor) -> tf.Tensor:
    """Uses a series around 1, where the quotient is 0 / 0.

    With ``t = 1 - x``: ``dx = dy log(x) / t = -dy (1 + t / 2 + t**2 / 3 + ...)``.
    """
    (x,) = forward.inputs
    t = raw.Sub(x=constant(1, x), y=x)
    near = raw.Less(x=raw.Abs(x=t), y=constant(1e-3, t))
    slope = raw.RealDiv(x=raw.Log(x=x), y=where(near, 1, t))
    if not tf.executing_eagerly() or near.numpy().any():
        t = raw.SelectV2(condition=near, t=t, e=constant(0, t))
        slope = where(near, -1 - t * (1 / 2 + t * (1 / 3 + t * (1 / 4 + t / 5))), slope)
    return raw.Mul(x=grad, y=slope)
