"""The pseudo-inverse."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import cast, constant, where
from gradients.ops._matrices import (
    adjoint,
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
from gradients.replacements.symmetric import as_matrices, expansion


def pinv(
    a: Any, rcond: Any = None, validate_args: bool = False, name: str | None = None
) -> tf.Tensor:
    """``tf.linalg.pinv``, with the right gradients at repeated and at zero singular values.

    It also takes complex matrices. If singular values are cut off, or the matrix is wide and of
    unknown size, derivatives beyond the second are NaN.

    Args:
        a: matrices, of shape ``[..., m, n]``.
        rcond: singular values up to this fraction of the largest count as 0. It broadcasts against
            the batch, and defaults to ``10 * max(m, n) * eps``.
        validate_args: whether to assert at run time that ``a`` has at least two axes.
        name: the name scope.
    """
    with tf.name_scope(name or "pinv"):
        a = as_matrices(a)
        if validate_args:
            with tf.control_dependencies([tf.debugging.assert_rank_at_least(a, 2)]):
                a = tf.identity(a)
        rows, columns = size(a, -2), size(a, -1)
        real = a.dtype.real_dtype
        if rcond is None:
            rcond = 10 * epsilon(a) * cast(raw.Maximum(x=rows, y=columns), real)
        rcond = tf.convert_to_tensor(rcond, real)
        if not (isinstance(rows, int) and isinstance(columns, int)):
            return _pinv(a, rcond, may_be_wide=True)
        return _pinv(a, rcond) if rows >= columns else adjoint(_pinv(adjoint(a), rcond))


def _pinv(a: tf.Tensor, rcond: tf.Tensor, may_be_wide: bool = False) -> tf.Tensor:
    """``A⁺ = V G⁺ (A V)ᴴ`` for the Gram matrix ``G = (A V)ᴴ (A V)`` and any fixed unitary ``V``.

    That of an SVD makes ``G`` diagonal, so squaring the singular values costs no accuracy.
    """
    fixed = tf.stop_gradient(a)
    if may_be_wide:  # Rows of zeros make V square.
        missing = raw.Maximum(x=size(a, -1) - size(a, -2), y=0)
        shape = tf.concat([tf.shape(a)[:-2], [missing, size(a, -1)]], 0)
        fixed = tf.concat([fixed, tf.zeros(shape, a.dtype)], -2)
    wide = tf.complex128 if a.dtype.is_complex else tf.float64  # Room for powers of s.
    s, u, v = (cast(tf.stop_gradient(x), wide) for x in tf.linalg.svd(fixed))
    s, u = cast(s, tf.float64), u[..., : size(a, -2), :]
    top = raw.Max(input=s, axis=-1, keep_dims=True)
    kept = s > as_column(cast(rcond, tf.float64)) * top
    top = where(top > 0, top, constant(1, top))
    unit = cast(as_column(top), wide)
    s /= top

    base = u * as_row(cast(s, wide))
    change = product(cast(variation(a), wide), v) / unit
    cross = inner(base, change)
    gram_change = cross + adjoint(cross) + inner(change, change)
    cuts = raw.Any(input=~kept, axis=-1)[..., None, None]
    keep = expansion(
        lambda _: cast(kept, tf.float64),
        s * s,
        raw.SelectV2(condition=cuts, t=gram_change, e=constant(0, gram_change)),
    )
    gram = diagonal(cast(s * s, wide)) + gram_change
    invertible = product(keep, product(gram, keep)) + (identity_like(keep) - keep)
    inverse = product(raw.MatrixInverse(input=without_nan(invertible)), keep)
    result = cast(outer(product(v, inverse), base + change) / unit, a.dtype)
    if a.shape.rank is not None:
        result.set_shape(result.shape[:-2].concatenate([a.shape[-1], a.shape[-2]]))
    return result
