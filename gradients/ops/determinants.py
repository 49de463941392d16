"""Determinants. In the formulas ``ᴴ`` is the conjugate transpose."""

import math

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import cast, conjugate, constant, equals, real_part, where
from gradients.ops._matrices import (
    as_column,
    as_row,
    diagonal,
    epsilon,
    identity_like,
    inner,
    outer,
    product,
    size,
    variation,
    without_nan,
)
from gradients.registry import Forward, gradient

_LIFTED = 3  # With more zero singular values, all derivatives up to this order are 0.
_SMALL = 1e-2


def _per_matrix(x: tf.Tensor) -> tf.Tensor:
    return as_column(as_column(x))


@gradient(
    "MatrixDeterminant",
    stock="wrong at second order for complex input and for repeated singular values",
)
def determinant(forward: Forward, grad: tf.Tensor) -> tf.Tensor:
    """Right at higher orders too, also for singular matrices.

    ``dA = dy C(A)``, with the conjugate cofactors ``C(A) = conj(det A) A⁻ᴴ``. For any fixed unitary
    ``U`` and ``V``, ``C(A) = conj(det U) det V · U C(Uᴴ A V) Vᴴ``. Those of an SVD make the inner
    matrix diagonal, and are not themselves differentiated.
    """
    (a,) = forward.inputs
    s, u, v = (raw.StopGradient(input=x) for x in raw.Svd(input=raw.StopGradient(input=a)))
    phase = conjugate(raw.MatrixDeterminant(input=u)) * raw.MatrixDeterminant(input=v)
    cofactors = _cofactors(cast(s, s.dtype.real_dtype), inner(u, product(variation(a), v)))
    return outer(product(u, cofactors), v) * _per_matrix(grad * phase)


def _products_of_others(x: tf.Tensor) -> tf.Tensor:
    before = raw.Cumprod(x=x, axis=-1, exclusive=True)
    return before * raw.Cumprod(x=x, axis=-1, exclusive=True, reverse=True)


def _cofactors(s: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
    """``C(diag(s) + change)``, where ``change`` is 0 in value.

    The inverse is no use if some of ``s`` are small. But with ``t`` added to those, ``C`` is a
    polynomial in ``t``, whose value at 0 follows from a few well-conditioned matrices.
    """
    dtype, n = change.dtype, size(s, -1)
    top = raw.Max(input=s, axis=-1, keep_dims=True)
    # In a zero matrix, values that cannot all be lifted have to stay negligible.
    for_zero = where(n <= _LIFTED, tf.ones_like(top), epsilon(s) * tf.ones_like(top))
    positive = where(s > 0, s, where(top > 0, epsilon(s) * top, for_zero))
    # Lift the last few, if they are small, to the size of the one before them.
    candidate = raw.Range(start=0, limit=n, delta=1) >= n - _LIFTED
    before = where(candidate, math.inf, positive)
    level = raw.Minimum(
        x=raw.Min(input=before, axis=-1, keep_dims=True),
        y=raw.Max(input=positive, axis=-1, keep_dims=True),
    )
    lifted = candidate & (s < _SMALL * level)
    scale = where(lifted, level, positive)

    nodes, weights = _interpolation(lifted, s.dtype)
    entries = where(as_row(lifted), as_row(s / scale) + as_column(nodes), constant(1, s))
    scaled = raw.ExpandDims(input=change / as_column(cast(scale, dtype)), axis=-3)
    shifted = without_nan(diagonal(cast(entries, dtype)) + scaled)
    factors = conjugate(raw.MatrixDeterminant(input=shifted)) * cast(weights, dtype)
    terms = _per_matrix(factors) * raw.MatrixInverse(input=shifted, adjoint=True)
    interpolated = raw.Sum(input=terms, axis=-3) * as_column(
        cast(_products_of_others(scale), dtype)
    )
    return diagonal(cast(_products_of_others(s), dtype)) + variation(interpolated)


def _interpolation(lifted: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
    """Nodes away from 0, and the weights that give the polynomial's value at 0 from them."""
    if tf.executing_eagerly() and not lifted.numpy().any():
        return tf.ones([1], dtype), tf.ones([1], dtype)
    return tf.constant([1, -1, 0.5, -0.5], dtype), tf.constant([-1, -1, 4, 4], dtype) / 6


@gradient(
    "LogMatrixDeterminant",
    stock="ignores a complex sign; wrong for badly scaled matrices, and at second order for "
    "repeated singular values",
)
def log_determinant(forward: Forward, dsign: tf.Tensor, dlog: tf.Tensor) -> tf.Tensor:
    """Differentiates both results, at any order.

    ``dA = (Re(dlog) + i Im(conj(sign) dsign)) A⁻ᴴ``. Where the logarithm is ``-inf``, the
    pseudo-inverse stands in, as in TensorFlow.
    """
    (a,) = forward.inputs
    factor = real_part(dlog)
    if a.dtype.is_complex:
        turn = conjugate(raw.LogMatrixDeterminant(input=a).sign) * dsign
        factor += turn - real_part(turn)
    log = _per_matrix(cast(forward.outputs[1], a.dtype.real_dtype))
    singular, eye = equals(log, -math.inf), identity_like(a)
    inverse = raw.MatrixInverse(input=where(raw.IsFinite(x=log), a, eye), adjoint=True)
    if not tf.executing_eagerly() or singular.numpy().any():
        inverse = where(singular, _adjoint_pseudo_inverse(where(singular, a, eye)), inverse)
    return where(log < math.inf, _per_matrix(factor), constant(math.nan, a)) * inverse


def _adjoint_pseudo_inverse(a: tf.Tensor) -> tf.Tensor:
    s, u, v = (raw.StopGradient(input=x) for x in raw.Svd(input=raw.StopGradient(input=a)))
    values = cast(s, s.dtype.real_dtype)
    rounding = epsilon(s) * cast(tf.convert_to_tensor(size(s, -1)), values.dtype)
    negligible = values <= rounding * raw.Max(input=values, axis=-1, keep_dims=True)
    return outer(raw.DivNoNan(x=u, y=as_row(where(negligible, 0, s))), v)
