"""Linear systems and determinants, by a loop that eliminates one column of all matrices a step."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import checked, column, product, sizes, with_slope_of, zero


def stacked(x: tf.Tensor) -> tf.Tensor:
    *batch, rows, columns = sizes(x)
    return tf.reshape(x, [product(batch), rows, columns])


def for_each_column(count: Any, step: Callable[..., Any], state: list[tf.Tensor]) -> Any:
    def body(k: tf.Tensor, *values: tf.Tensor) -> list[tf.Tensor]:
        pairs = zip(step(k, *values), state, strict=True)
        return [k + 1, *(tf.ensure_shape(new, first.shape) for new, first in pairs)]

    return tf.while_loop(lambda k, *_: k < count, body, [tf.constant(0), *state])[1:]


def _eliminated(matrices: tf.Tensor) -> Any:
    """Gauss-Jordan with partial pivoting: what stood right of the square, and the pivots."""
    batch, n, _ = sizes(matrices)
    rows = tf.range(n)

    def step(k: tf.Tensor, a: tf.Tensor, pivots: tf.Tensor) -> list[tf.Tensor]:
        candidates = tf.where(rows < k, zero(a) - 1, tf.abs(tf.gather(a, k, axis=2)))
        best = column(tf.argmax(candidates, 1, tf.int32))
        order = tf.where(rows == k, best, tf.where(rows == best, k, rows))
        a = tf.gather(tf.reshape(a, [batch * n, sizes(a)[2]]), order + n * column(tf.range(batch)))
        row = tf.gather(a, k, axis=1)
        pivot = column(tf.gather(row, k, axis=1))
        # A zero pivot still has to give the determinant 0.
        row = tf.expand_dims(row / tf.where(pivot == 0, tf.ones_like(pivot), pivot), 1)
        a = tf.where(column(rows == k), row, a - column(tf.gather(a, k, axis=2)) * row)
        return [a, tf.where(rows == k, tf.where(best == k, pivot, -pivot), pivots)]

    a, pivots = for_each_column(n, step, [matrices, tf.zeros_like(matrices[:, :, 0])])
    return a[:, :, n:], pivots


@lowers("MatrixSolve")
def solve(a: tf.Tensor, b: tf.Tensor, adjoint: bool) -> tf.Tensor:
    a = tf.linalg.matrix_transpose(a) if adjoint else a
    solution, pivots = _eliminated(stacked(tf.concat([a, b], -1)))
    solution = tf.reshape(solution, sizes(b))
    return checked(solution, tf.reduce_all(pivots != 0), b"Input matrix is not invertible.")


@lowers("MatrixInverse")
def inverse(a: tf.Tensor, adjoint: bool) -> tf.Tensor:
    rows = tf.range(sizes(a)[-1])
    return solve(a, tf.zeros_like(a) + tf.cast(column(rows) == rows, a.dtype), adjoint)


@lowers("MatrixDeterminant", "LogMatrixDeterminant")
def determinant(a: tf.Tensor, op: str) -> Any:
    pivots = tf.reshape(_eliminated(stacked(a))[1], sizes(a)[:-1])
    if op == "MatrixDeterminant":
        return tf.reduce_prod(pivots, -1)
    return tf.reduce_prod(tf.sign(pivots), -1), tf.reduce_sum(tf.math.log(tf.abs(pivots)), -1)


@lowers("MatrixTriangularSolve")
def triangular_solve(a: tf.Tensor, b: tf.Tensor, lower: bool, adjoint: bool) -> tf.Tensor:
    batch = tf.unstack(tf.broadcast_dynamic_shape(tf.shape(a)[:-2], tf.shape(b)[:-2]))
    shape = [*batch, *sizes(b)[-2:]]
    a = tf.linalg.matrix_transpose(a) if adjoint else a
    a, b = (stacked(tf.broadcast_to(x, [*batch, *sizes(x)[-2:]])) for x in (a, b))
    n, goes_down = sizes(a)[-1], lower != adjoint
    rows = column(tf.range(n))

    def step(k: tf.Tensor, x: tf.Tensor) -> list[tf.Tensor]:
        k = k if goes_down else n - 1 - k
        entries = column(tf.gather(a, k, axis=2))
        row = tf.expand_dims(tf.gather(x, k, axis=1) / tf.gather(entries, k, axis=1), 1)
        is_ahead = rows > k if goes_down else rows < k
        return [tf.where(rows == k, row, tf.where(is_ahead, x - entries * row, x))]

    return tf.reshape(for_each_column(n, step, [b])[0], shape)


@lowers("Cholesky")
def cholesky(matrices: tf.Tensor) -> tf.Tensor:
    n = sizes(matrices)[-1]
    rows = tf.range(n)

    def step(k: tf.Tensor, a: tf.Tensor) -> list[tf.Tensor]:
        entries = tf.gather(a, k, axis=2)
        entries /= tf.sqrt(column(tf.gather(entries, k, axis=1)))
        entries = tf.where(rows < k, zero(a), entries)
        rest = a - column(entries) * tf.expand_dims(entries, 1)
        return [tf.where(rows == k, column(entries), rest)]

    # Only the lower triangle is read, but the gradient is that of a symmetric matrix.
    stack = stacked(matrices)
    stack = with_slope_of((stack + tf.transpose(stack, [0, 2, 1])) / 2, stack)
    return tf.reshape(for_each_column(n, step, [stack])[0], sizes(matrices))
