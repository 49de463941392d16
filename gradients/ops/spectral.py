"""Singular and eigenvalue decompositions. In the formulas ``ᴴ`` is the conjugate transpose."""

import math
from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import cast, constant, real_part, where
from gradients.ops._matrices import (
    adjoint,
    as_column,
    as_row,
    diagonal,
    epsilon,
    inner,
    largest,
    lower,
    modulus,
    outer,
    product,
    reciprocal_gaps,
    size,
)
from gradients.registry import Forward, gradient


@gradient(
    "Svd",
    stock="raises for unknown sizes and most `full_matrices`; wrong at equal or tiny singular "
    "values, and at second order for complex input",
)
def svd(forward: Forward, ds: tf.Tensor, du: tf.Tensor, dv: tf.Tensor) -> Any:
    """Any shape and scale; ``U Vᴴ`` is right at equal singular values, at first order.

    With ``J = Uᴴ dU - dUᴴ U`` and ``K = Vᴴ dV - dVᴴ V``:

        dA = U (diag(ds) + (J + K) / 2(s[j] - s[i]) + (J - K) / 2(s[j] + s[i])) Vᴴ
             + (I - U Uᴴ) dU S⁻¹ Vᴴ + U S⁻¹ dVᴴ (I - V Vᴴ)

    ``J + K`` is 0 for a function of ``U Vᴴ``; the term is dropped at equal values. A result that
    depends on what the kernel is free to choose (complex phases, the basis of several extra
    columns) has no gradient: that raises under an eager tape, and is NaN in a graph.
    """
    if not forward.attr("compute_uv"):
        _, u, v = raw.Svd(input=forward.inputs[0])
        return outer(u * as_row(real_part(ds)), v)

    s, full_u, full_v = forward.outputs
    values, k = cast(s, s.dtype.real_dtype), size(s, -1)
    full = forward.attr("full_matrices")
    u, du1, v, dv1 = (x[..., :k] if full else x for x in (full_u, du, full_v, dv))
    left, right = inner(u, du1), inner(v, dv1)
    plus, minus = left + right, left - right
    together = _denoised(plus - adjoint(plus), du1, dv1)
    apart = raw.DivNoNan(x=minus - adjoint(minus), y=as_row(s) + as_column(s))
    middle = diagonal(real_part(ds)) + 0.5 * (together * reciprocal_gaps(values, s.dtype) + apart)

    def outside(basis: tf.Tensor, grad: tf.Tensor, within: tf.Tensor) -> tf.Tensor:
        """The part of a factor's gradient that leaves the span of its first columns, over s."""
        first = basis[..., :k] if full else basis
        rest = (grad[..., :k] if full else grad) - product(first, within)
        if full:
            rest -= product(basis[..., k:], inner(grad[..., k:], first))
        # For a square factor this is rounding noise, which a small singular value would blow up.
        return raw.DivNoNan(x=rest, y=as_row(s) * cast(tf.less(k, size(basis, -2)), s.dtype))

    from_left = product(u, middle)
    if _may_exceed(size(u, -2), k):
        from_left += outside(full_u, du, left)
    result = outer(from_left, v)
    if _may_exceed(size(v, -2), k):
        result += outer(u, outside(full_v, dv, right))

    turns = [diagonal(raw.MatrixDiagPart(input=plus))] if s.dtype.is_complex else []
    if full:
        turns += [inner(x[..., k:], dx[..., k:]) for x, dx in ((full_u, du), (full_v, dv))]
    return _unless_arbitrary(forward, result, turns, [du, dv])


def _may_exceed(rows: tf.Tensor | int, k: tf.Tensor | int) -> bool:
    return not (isinstance(rows, int) and isinstance(k, int)) or rows > k


def _denoised(overlap: tf.Tensor, *grads: tf.Tensor) -> tf.Tensor:
    """``overlap`` with 0 for what is only rounding noise, which a small gap would blow up.

    Its derivatives stay, as forward mode needs.
    """
    value = raw.StopGradient(input=overlap)
    squares = [raw.Square(x=modulus(raw.StopGradient(input=grad))) for grad in grads]
    lengths = [raw.Sqrt(x=raw.Sum(input=square, axis=-2)) for square in squares]
    noise = 2 * epsilon(overlap) * raw.AddN(inputs=lengths)
    is_noise = modulus(value) <= as_row(noise) + as_column(noise)
    return overlap - raw.SelectV2(condition=is_noise, t=value, e=constant(0, value))


def _unless_arbitrary(
    forward: Forward, result: tf.Tensor, turns: list[tf.Tensor], grads: list[tf.Tensor]
) -> tf.Tensor:
    """``result``, if each of ``turns`` is Hermitian: then turning that basis changes nothing."""
    if not turns:
        return result
    allowed = epsilon(result) ** 0.25 * raw.Maximum(x=largest(grads[0]), y=largest(grads[-1]))
    arbitrary = tf.convert_to_tensor(False)
    for turn in turns:
        arbitrary |= largest(turn - adjoint(turn)) > allowed
    if tf.executing_eagerly() and arbitrary.numpy().any():
        forward.refuse(
            "the result depends on the phases of complex vectors, or on the basis of the extra "
            "columns, which are the kernel's free choice. Use them only in ways that do not, such "
            "as `u @ adjoint(u)`."
        )
    return result + where(arbitrary, math.nan, constant(0, result))


@gradient("SelfAdjointEigV2", stock="wrong where eigenvalues are less than about 1e-9 apart")
def self_adjoint_eig(forward: Forward, de: tf.Tensor, dv: tf.Tensor) -> Any:
    """Right at any scale; for repeated eigenvalues, use ``gradients.symmetric_function``.

    ``G = V (diag(de) + (Vᴴ dV - dVᴴ V) / 2(e[j] - e[i])) Vᴴ``. The op reads the lower triangle
    only, so ``dA`` is ``2 G`` below the diagonal and ``G`` on it.
    """
    if not forward.attr("compute_v"):
        return forward.stock(real_part(de), dv)
    e, v = forward.outputs
    overlap = inner(v, dv)
    gaps = reciprocal_gaps(cast(e, e.dtype.real_dtype), e.dtype)
    middle = diagonal(2 * real_part(de)) + _denoised(overlap - adjoint(overlap), dv) * gaps
    twice = lower(outer(product(v, middle), v))
    return raw.MatrixSetDiag(input=twice, diagonal=0.5 * raw.MatrixDiagPart(input=twice))
