"""Linear systems and determinants, by a loop that eliminates one column of all matrices a step."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfx_passes.lowerings.table import is_real, lowers
from tfx_passes.lowerings.tensors import (
    checked,
    column,
    masked,
    product,
    sizes,
    with_slope_of,
    zero,
)


def stacked(x: tf.Tensor) -> tf.Tensor:
    *batch, rows, columns = sizes(x)
    return tf.reshape(x, [product(batch), rows, columns])


def for_each_column(count: Any, step: Callable[..., Any], state: list[tf.Tensor]) -> Any:
    def body(k: tf.Tensor, *values: tf.Tensor) -> list[tf.Tensor]:
        return [k + 1, *map(in_shape_of, step(k, *values), state)]

    def in_shape_of(new: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
        """Or else a carry of unknown sizes would count as one that grows."""
        is_open = first.shape.rank and not first.shape.is_fully_defined()
        return tf.ensure_shape(tf.reshape(new, sizes(first)) if is_open else new, first.shape)

    return tf.while_loop(lambda k, *_: k < count, body, [tf.constant(0), *state])[1:]


def _with_best_pivot(k: tf.Tensor, a: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Row ``k`` of each matrix swapped for the one below with the largest entry in that column."""
    batch, n, width = sizes(a)
    rows = tf.range(n)
    candidates = tf.where(rows < k, zero(a) - 1, tf.abs(tf.gather(a, k, axis=2)))
    best = column(tf.argmax(candidates, 1, tf.int32))
    order = tf.where(rows == k, best, tf.where(rows == best, k, rows))
    return tf.gather(tf.reshape(a, [batch * n, width]), order + n * column(tf.range(batch))), best


def _eliminated(matrices: tf.Tensor) -> Any:
    """Gauss-Jordan with partial pivoting: what stood right of the square, and the pivots."""
    n = sizes(matrices)[1]
    rows = tf.range(n)

    def step(k: tf.Tensor, a: tf.Tensor, pivots: tf.Tensor) -> list[tf.Tensor]:
        a, best = _with_best_pivot(k, a)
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


@lowers("Lu")
def lower_and_upper(matrices: tf.Tensor, output_idx_type: tf.DType) -> list[tf.Tensor]:
    """A further column holds each row's number, and so records the swaps."""
    n, a = sizes(matrices)[-1], stacked(matrices)
    rows, columns = column(tf.range(n)), tf.range(n + 1)

    def step(k: tf.Tensor, a: tf.Tensor) -> list[tf.Tensor]:
        a, _ = _with_best_pivot(k, a)
        row, entries = tf.expand_dims(tf.gather(a, k, axis=1), 1), column(tf.gather(a, k, axis=2))
        pivot = column(tf.gather(row, k, axis=2))
        factors = entries / checked(pivot, tf.reduce_all(pivot != 0), b"Input is not invertible.")
        below = tf.where(columns == k, factors, a - factors * row)
        return [tf.where((rows > k) & (columns >= k) & (columns < n), below, a)]

    numbers = tf.zeros_like(a[:, :, :1]) + tf.cast(rows, a.dtype)
    (a,) = for_each_column(n, step, [tf.concat([a, numbers], 2)])
    order = tf.reshape(tf.cast(a[:, :, n], output_idx_type), sizes(matrices)[:-1])
    return [tf.reshape(a[:, :, :n], sizes(matrices)), order]


def _from_three_diagonals(above: tf.Tensor, main: tf.Tensor, below: tf.Tensor) -> tf.Tensor:
    rows = tf.range(sizes(main)[-1])
    offsets = rows - column(rows)
    beside = tf.where(offsets == 1, column(above), masked(offsets == -1, column(below)))
    return tf.where(offsets == 0, column(main), beside)


@lowers("TridiagonalMatMul")
def tridiagonal_product(*operands: tf.Tensor) -> tf.Tensor:
    above, main, below = map(tf.linalg.matrix_transpose, operands[:3])
    x, blank = operands[3], tf.zeros_like(operands[3][..., :1, :])
    upper = tf.concat([above[..., :-1, :] * x[..., 1:, :], blank], -2)
    return main * x + upper + tf.concat([blank, below[..., 1:, :] * x[..., :-1, :]], -2)


@lowers("TridiagonalSolve", applies=lambda n: is_real(n) and not n.attrs["perturb_singular"])
def tridiagonal_solve(diagonals: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """For a singular matrix, the kernel gives NaN."""
    a = _from_three_diagonals(*tf.unstack(diagonals, 3, -2))
    solution, pivots = _eliminated(stacked(tf.concat([a, b], -1)))
    is_regular = tf.reshape(tf.reduce_all(pivots != 0, 1), [-1, 1, 1])
    return tf.reshape(masked(is_regular, solution, math.nan), sizes(b))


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
