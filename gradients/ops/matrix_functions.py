"""Least squares and the matrix logarithm. In the formulas ``ᴴ`` is the conjugate transpose."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import cast, conjugate, equals, total, where
from gradients.ops._matrices import adjoint, identity_like, inner, largest, outer, product, size
from gradients.registry import Forward, gradient


@gradient(
    "MatrixSolveLs",
    stock="raises for `fast=False`; wrong for complex input; None for the regulariser",
)
def least_squares(forward: Forward, grad: tf.Tensor) -> Any:
    """Both methods, in all three inputs; for a deficient rank, along matrices of that rank.

    With ``r = b - A x``. For ``fast=False``, which ignores the regulariser, ``x = A⁺ b``:

        db = A⁺ᴴ dx        dA = r (A⁺ db)ᴴ + A⁺ᴴ x (dx - Aᴴ db)ᴴ - db xᴴ

    Otherwise, with ``z = (Aᴴ A + λ)⁻¹ dx``, or its equivalent for a wide matrix:

        db = A z        dA = r zᴴ - db xᴴ        dλ = -Re <z, x>
    """
    a, b, regulariser = forward.inputs
    (x,) = forward.outputs
    if forward.attr("fast"):
        if not a.dtype.is_complex and not forward.needs(2):
            return forward.stock(grad)
        return _by_normal_equations(a, b, regulariser, x, grad)

    def solve(matrix: tf.Tensor, rhs: tf.Tensor) -> tf.Tensor:
        unused = raw.StopGradient(input=regulariser)
        return raw.MatrixSolveLs(matrix=matrix, rhs=rhs, l2_regularizer=unused, fast=False)

    a_adjoint = adjoint(a)
    db = solve(a_adjoint, grad)
    da = outer(b - product(a, x), solve(a, db)) - outer(db, x)
    da += outer(solve(a_adjoint, x), grad - inner(a, db))
    return [da, db, raw.ZerosLike(x=regulariser)]


def _by_normal_equations(
    a: tf.Tensor, b: tf.Tensor, regulariser: tf.Tensor, x: tf.Tensor, grad: tf.Tensor
) -> list[tf.Tensor]:
    def solver(gram: tf.Tensor) -> Any:
        gram += cast(regulariser, a.dtype) * identity_like(gram)
        return lambda rhs: raw.MatrixSolve(matrix=gram, rhs=rhs)

    def tall() -> tuple[tf.Tensor, ...]:
        z = solver(inner(a, a))(grad)
        db = product(a, z)
        return outer(b - product(a, x), z) - outer(db, x), db, total(conjugate(z) * x)

    def wide() -> tuple[tf.Tensor, ...]:
        solve = solver(outer(a, a))
        w, db = solve(b), solve(product(a, grad))
        return outer(w, grad - inner(a, db)) - outer(db, x), db, total(conjugate(db) * w)

    is_tall = size(a, -2) >= size(a, -1)
    if isinstance(is_tall, bool):
        da, db, shrinkage = tall() if is_tall else wide()
    else:
        da, db, shrinkage = tf.cond(is_tall, tall, wide)
    return [da, db, -cast(shrinkage, regulariser.dtype)]


@gradient("MatrixLogarithm", stock="no gradient")
def logarithm(forward: Forward, grad: tf.Tensor) -> tf.Tensor:
    """The Fréchet derivative, also for repeated eigenvalues and defective matrices.

    ``dAᴴ`` is the upper right block of ``log [[A, dyᴴ], [0, A]]``.
    """
    (a,) = forward.inputs
    # The block is linear in dy. Bringing all to unit size keeps the kernel accurate.
    a_size, grad_size = (where(equals(x, 0), 1, x) for x in (largest(a), largest(grad)))
    a_size, grad_size = cast(a_size, a.dtype), cast(grad_size, a.dtype)
    a /= a_size
    top = raw.ConcatV2(values=[a, adjoint(grad) / grad_size], axis=-1)
    bottom = raw.ConcatV2(values=[raw.ZerosLike(x=a), a], axis=-1)
    block = raw.MatrixLogarithm(input=raw.ConcatV2(values=[top, bottom], axis=-2))
    n = size(a, -1)
    return adjoint(block[..., :n, n:]) * (grad_size / a_size)
