"""Matrix notation for the formulas of linear algebra. All of it works on batches of any rank."""

import numpy as np
import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import cast, conjugate, constant, where


def product(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return raw.BatchMatMulV2(x=a, y=b)


def inner(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """``aᴴ b``"""
    return raw.BatchMatMulV2(x=a, y=b, adj_x=True)


def outer(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """``a bᴴ``"""
    return raw.BatchMatMulV2(x=a, y=b, adj_y=True)


def adjoint(a: tf.Tensor) -> tf.Tensor:
    if a.shape.rank is None:
        axes = raw.Range(start=0, limit=raw.Rank(input=a), delta=1)
        order = raw.ConcatV2(values=[axes[:-2], axes[-1:], axes[-2:-1]], axis=0)
    else:
        order = [*range(a.shape.rank - 2), a.shape.rank - 1, a.shape.rank - 2]
    return conjugate(raw.Transpose(x=a, perm=order))


def size(a: tf.Tensor, axis: int) -> tf.Tensor | int:
    known = None if a.shape.rank is None else a.shape[axis]
    return raw.Shape(input=a)[axis] if known is None else known


def as_row(vector: tf.Tensor) -> tf.Tensor:
    return raw.ExpandDims(input=vector, axis=-2)


def as_column(vector: tf.Tensor) -> tf.Tensor:
    return raw.ExpandDims(input=vector, axis=-1)


def diagonal(vector: tf.Tensor) -> tf.Tensor:
    return raw.MatrixDiag(diagonal=vector)


def identity_like(a: tf.Tensor) -> tf.Tensor:
    """An identity matrix for each square matrix in ``a``."""
    return diagonal(raw.Fill(dims=raw.Shape(input=a)[:-1], value=constant(1, a)))


def lower(a: tf.Tensor) -> tf.Tensor:
    return raw.MatrixBandPart(input=a, num_lower=-1, num_upper=0)


def upper(a: tf.Tensor) -> tf.Tensor:
    return raw.MatrixBandPart(input=a, num_lower=0, num_upper=-1)


def modulus(x: tf.Tensor) -> tf.Tensor:
    return raw.ComplexAbs(x=x, Tout=x.dtype.real_dtype) if x.dtype.is_complex else raw.Abs(x=x)


def largest(a: tf.Tensor) -> tf.Tensor:
    """The largest modulus in each matrix, as a constant that broadcasts against it."""
    return raw.Max(input=modulus(raw.StopGradient(input=a)), axis=[-2, -1], keep_dims=True)


def epsilon(x: tf.Tensor) -> float:
    return float(np.finfo(x.dtype.real_dtype.as_numpy_dtype).eps)


def variation(x: tf.Tensor) -> tf.Tensor:
    """0, with the derivatives of ``x``."""
    return x - raw.StopGradient(input=x)


def without_nan(a: tf.Tensor) -> tf.Tensor:
    """``a`` with the identity for each matrix that has a NaN, at which an inverse would raise."""
    has_nan = raw.Any(input=raw.NotEqual(x=a, y=a), axis=[-2, -1], keep_dims=True)
    return where(has_nan, identity_like(a), a)


def reciprocal_gaps(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """``1 / (values[j] - values[i])`` at ``[i, j]``; 0 for values equal to within rounding."""
    gaps = as_row(values) - as_column(values)
    rounding = 8 * epsilon(values) * raw.Abs(x=values)
    tied = raw.Abs(x=gaps) <= as_row(rounding) + as_column(rounding)
    return cast(where(tied, 0, raw.Reciprocal(x=where(tied, 1, gaps))), dtype)
