"""Functions of a symmetric matrix.

Eigenvectors have no derivative where eigenvalues repeat, though ``V f(Λ) Vᴴ`` has. So the
decomposition is held constant, and the function is expanded around it in a change of the matrix
whose value is 0. The coefficients are divided differences of ``f`` (Daleckii and Krein).
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import cast, constant, nan_from_order, where
from gradients.ops._matrices import (
    adjoint,
    as_column,
    as_row,
    diagonal,
    epsilon,
    inner,
    outer,
    product,
    variation,
)
from tfx_passes.errors import UsageError

Elementwise = Callable[[tf.Tensor], tf.Tensor]


def symmetric_function(fn: Elementwise, matrix: Any, name: str | None = None) -> tf.Tensor:
    """``V diag(fn(Λ)) Vᴴ``, for the eigenvalues ``Λ`` and eigenvectors ``V`` of ``matrix``.

    First and second derivatives are right at repeated eigenvalues; higher ones are NaN. They also
    reach the tensors and variables that ``fn`` captures.

    Args:
        fn: a real, elementwise TensorFlow function, such as ``tf.sqrt`` or ``tf.math.log``.
        matrix: symmetric or Hermitian, of shape ``[..., n, n]``. Of any other square matrix, the
            symmetric part is taken.
        name: the name scope.
    """
    with tf.name_scope(name or "symmetric_function"):
        matrix = as_matrices(matrix)
        if not matrix.shape[-1:].is_compatible_with(matrix.shape[-2:-1]):
            raise UsageError(f"symmetric_function needs square matrices, not shape {matrix.shape}")
        matrix = (matrix + adjoint(matrix)) / 2
        values, vectors = map(tf.stop_gradient, tf.linalg.eigh(tf.stop_gradient(matrix)))
        change = inner(vectors, product(variation(matrix), vectors))
        result = expansion(fn, cast(values, matrix.dtype.real_dtype), change)
        return outer(product(vectors, result), vectors)


def as_matrices(value: Any) -> tf.Tensor:
    tensor = tf.convert_to_tensor(value)
    if tensor.dtype.real_dtype not in (tf.float32, tf.float64) or tensor.shape.rank in (0, 1):
        raise UsageError(
            "expected matrices of float32, float64, complex64 or complex128, not "
            f"{tensor.dtype.name} of shape {tensor.shape}"
        )
    return tensor


def expansion(fn: Elementwise, values: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
    """``fn`` of ``diag(values) + change`` to second order; ``change`` is Hermitian, of value 0."""
    f, slope, curvature = _derivatives(fn, values)
    gaps = as_column(values) - as_row(values)
    rise = as_column(f) - as_row(f)
    # Hermite's rule for the mean slope between two values, which needs no division.
    mean_slope = _pair_sum(slope) / 2 - gaps * (as_column(curvature) - as_row(curvature)) / 12
    near = _near(values, f, slope, curvature, gaps * mean_slope - rise)
    divisor = where(near, 1, gaps)
    # The divided differences f[i, k] and f[i, i, k].
    first = where(near, mean_slope, rise / divisor)
    mean_curvature = (2 * as_column(curvature) + as_row(curvature)) / 6
    second = where(near, mean_curvature, (as_column(slope) - first) / divisor)

    # An infinite coefficient, as for a root at 0, must reach the gradient but not the value.
    linear = raw.MulNoNan(x=cast(first, change.dtype), y=change)
    # Σₖ f[i, k, j] change[i, k] change[k, j], without an array of n³ elements.
    apart = product(linear, change)
    together = product(raw.MulNoNan(x=cast(second, change.dtype), y=change), change)
    quadratic = where(
        near,
        (together + adjoint(together)) / 2,
        (apart - adjoint(apart)) / cast(divisor, change.dtype),
    )
    beyond = nan_from_order(3, cast(change, values.dtype))
    return diagonal(cast(f, change.dtype)) + linear + quadratic + cast(beyond, change.dtype)


def _pair_sum(x: tf.Tensor) -> tf.Tensor:
    return as_column(x) + as_row(x)


def _derivatives(fn: Elementwise, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    zero = tf.UnconnectedGradients.ZERO
    with tf.GradientTape() as second:
        second.watch(x)
        with tf.GradientTape() as first:
            first.watch(x)
            f = tf.convert_to_tensor(fn(x))
        if f.dtype != x.dtype or not f.shape.is_compatible_with(x.shape):
            raise UsageError(
                f"fn must be elementwise and keep the dtype, but made {f.dtype.name} of shape "
                f"{f.shape} from eigenvalues that are {x.dtype.name} of shape {x.shape}"
            )
        slope = first.gradient(f, x, unconnected_gradients=zero)
    return f, slope, second.gradient(slope, x, unconnected_gradients=zero)


def _near(
    values: tf.Tensor, f: tf.Tensor, slope: tf.Tensor, curvature: tf.Tensor, misfit: tf.Tensor
) -> tf.Tensor:
    """The pairs of values at which derivatives are a better guide than difference quotients.

    No fixed distance will do, since each function has a scale of its own. So a pair has to be
    close on some scale, and the derivatives have to predict the rise of ``f`` to within rounding.
    """
    eps = epsilon(values)
    close = eps**0.25
    gaps, sizes = raw.Abs(x=as_column(values) - as_row(values)), _pair_sum(raw.Abs(x=values))
    top = as_column(raw.Max(input=raw.Abs(x=values), axis=-1, keep_dims=True))
    steepness = _pair_sum(raw.Abs(x=slope))
    curved = raw.NotEqual(x=_pair_sum(curvature), y=constant(0, curvature))
    same_slope = curved & (raw.Abs(x=as_column(slope) - as_row(slope)) <= close * steepness)
    is_close = (gaps <= close * (sizes + close * top)) | same_slope
    fits = raw.Abs(x=misfit) <= 4 * eps * (_pair_sum(raw.Abs(x=f)) + top * steepness)
    return (gaps <= eps**0.5 * sizes) | (is_close & fits & raw.IsFinite(x=misfit))
