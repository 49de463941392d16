"""LU and QR. In the formulas ``ᴴ`` is the conjugate transpose."""

import math
from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import cast, real_part, where
from gradients.ops._matrices import (
    adjoint,
    epsilon,
    identity_like,
    inner,
    lower,
    modulus,
    outer,
    product,
    size,
    upper,
)
from gradients.registry import Forward, gradient


def _over_adjoint(x: tf.Tensor, triangle: tf.Tensor) -> tf.Tensor:
    """``x`` times the inverse of the adjoint of an upper triangle."""
    return adjoint(raw.MatrixTriangularSolve(matrix=triangle, rhs=adjoint(x), lower=False))


@gradient("Lu", stock="no gradient")
def lu(forward: Forward, grad: tf.Tensor, _: Any) -> tf.Tensor:
    """Differentiates both factors, for the pivots that were chosen.

    For ``P A = L U``: ``dA = Pᵀ L⁻ᴴ (strictly_lower(Lᴴ dL) + upper(dU Uᴴ)) U⁻ᴴ``.
    """
    packed, pivots = forward.outputs
    right = upper(packed)
    left = packed - right + identity_like(packed)
    below = inner(left, grad - upper(grad))
    middle = below - upper(below) + upper(outer(upper(grad), right))
    permuted = _over_adjoint(
        raw.MatrixTriangularSolve(matrix=left, rhs=middle, adjoint=True), right
    )
    permutation = raw.OneHot(indices=pivots, depth=size(packed, -1), on_value=1, off_value=0)
    return inner(cast(permutation, grad.dtype), permuted)


@gradient("Qr", stock="raises for unknown sizes, and for `full_matrices` of a tall matrix")
def qr(forward: Forward, dq: tf.Tensor, dr: tf.Tensor) -> tf.Tensor:
    """Any shape of full rank, including the extra columns of a full ``Q``.

    For a square ``R``, ``dA = (dQ + Q H) R⁻ᴴ``, where ``H`` is the Hermitian matrix with the lower
    triangle of ``R dRᴴ - dQᴴ Q``. The further columns of a wide matrix are ``Q R₂``. Those of a
    full ``Q`` are a function of its first ones, since it is a product of reflections.
    """
    q, r = forward.outputs
    rows, columns = size(q, -2), size(r, -1)
    known = isinstance(rows, int) and isinstance(columns, int)
    if known and (rows <= columns or not forward.attr("full_matrices")):
        return forward.stock(dq, dr)

    k = min(rows, columns) if known else raw.Minimum(x=rows, y=columns)
    q1, r1, r2, dr2 = q[..., :k], r[..., :k, :k], r[..., :k, k:], dr[..., :k, k:]
    dq1 = dq[..., :k] + product(q1, outer(r2, dr2))
    if forward.attr("full_matrices"):
        dq1 += _through_complement(q1, q[..., k:], dq[..., k:], k)
    middle = lower(outer(r1, dr[..., :k, :k]) - inner(dq1, q1))
    hermitian = raw.MatrixSetDiag(
        input=middle + adjoint(middle), diagonal=real_part(raw.MatrixDiagPart(input=middle))
    )
    parts = [_over_adjoint(dq1 + product(q1, hermitian), r1), product(q1, dr2)]
    result = raw.ConcatV2(values=parts, axis=-1)
    result.set_shape(forward.inputs[0].shape)
    return result


def _through_complement(q1: tf.Tensor, q2: tf.Tensor, dq2: tf.Tensor, k: Any) -> tf.Tensor:
    """What the gradient of the extra columns ``q2`` adds to that of the first ``k``.

    ``Q - I`` has rank ``k``, so ``Q₂ = [Z; I] - Q₁ Z`` with ``Z = (I - Q₁₁)⁻¹ Q₁₂``. The first term
    keeps ``Q₂`` orthogonal to ``Q₁``; the second is its turning within its own span.
    """
    eye = identity_like(q1[..., :k, :])
    kernel = eye - q1[..., :k, :]
    # It is singular where a column needed no reflection. There Q jumps, and only a function of
    # the span of Q₂ has a gradient, to which the turning adds nothing.
    pivots = modulus(raw.MatrixDiagPart(input=raw.Qr(input=raw.StopGradient(input=kernel)).r))
    singular = raw.Any(input=pivots < math.sqrt(epsilon(q1)), axis=-1)[..., None, None]
    z = raw.MatrixSolve(matrix=where(singular, eye, kernel), rhs=q2[..., :k, :])
    overlap = inner(q2, dq2)
    stacked = raw.ConcatV2(values=[z, identity_like(overlap)], axis=-2)
    turning = product(q2 + stacked, outer((overlap - adjoint(overlap)) / 2, z))
    return -product(q2, inner(dq2, q1)) - turning
