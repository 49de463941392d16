"""Cumulative products and log-sums.

Both gradients are a linear recurrence. Solving it as a bidiagonal system takes linear time and no
division, and the solver has gradients of its own, so zeros are no special case at any order.
"""

import math
from collections.abc import Callable

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import cast, conjugate, constant
from gradients.registry import Forward, gradient


@gradient("Cumprod", stock="wrong for complex input, and at second order with two zeros")
def cumprod(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Exact at any order, with any number of zeros.

    ``dx[i] = conj(x[0] ... x[i - 1]) s[i]``, where ``s[i] = dy[i] + conj(x[i + 1]) s[i + 1]``.
    """

    def of_rows(x: tf.Tensor, grad: tf.Tensor) -> tf.Tensor:
        x = conjugate(x)
        before = raw.Cumprod(x=x, axis=1, exclusive=True)
        return raw.Mul(x=before, y=_suffix_sums(grad, _next(x)))

    return [_along_axis(forward, grad, of_rows), None]


@gradient("CumulativeLogsumexp", stock="NaN at second order where the incoming gradient is 0")
def cumulative_logsumexp(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Takes no logarithm of the incoming gradient.

    ``dx[i] = exp(x[i] - y[i]) s[i]``, where ``s[i] = dy[i] + exp(y[i] - y[i + 1]) s[i + 1]``.
    """

    def of_rows(x: tf.Tensor, grad: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        if forward.attr("exclusive"):
            y = raw.ConcatV2(values=[y[:, 1:], _logaddexp(x[:, -1:], y[:, -1:])], axis=1)
        y = raw.Maximum(x=y, y=constant(y.dtype.min, y))  # -inf minus -inf is NaN.
        decay = raw.Exp(x=y - raw.ConcatV2(values=[y[:, 1:], y[:, -1:]], axis=1))
        return raw.Exp(x=x - y) * _suffix_sums(grad, decay)

    return [_along_axis(forward, grad, of_rows, forward.outputs[0]), None]


def _logaddexp(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    y = raw.Maximum(x=y, y=constant(y.dtype.min, y))
    top = raw.StopGradient(input=raw.Maximum(x=x, y=y))
    return top + raw.Log(x=raw.Exp(x=x - top) + raw.Exp(x=y - top))


def _along_axis(
    forward: Forward, grad: tf.Tensor, of_rows: Callable[..., tf.Tensor], *more: tf.Tensor
) -> tf.Tensor:
    """Apply the gradient of an inclusive, forward scan of a matrix's rows to any scan."""
    x, axis = forward.inputs
    number, shape = tf.get_static_value(axis), x.shape
    if number is not None and shape.is_fully_defined():
        number %= shape.rank
        before, length, after = (
            math.prod(shape[:number]),
            shape[number],
            math.prod(shape[number + 1 :]),
        )
    else:
        shape, axis = raw.Shape(input=x), cast(axis, tf.int32) % raw.Rank(input=x)
        before, length = raw.Prod(input=shape[:axis], axis=0), shape[axis]
        after = raw.Prod(input=shape[axis + 1 :], axis=0)
    is_last_axis = isinstance(after, int) and after == 1
    dtype = tf.float32 if x.dtype.size == 2 else x.dtype  # The solver has no 16-bit kernels.

    def oriented(rows: tf.Tensor) -> tf.Tensor:
        return raw.ReverseV2(tensor=rows, axis=[1]) if forward.attr("reverse") else rows

    def as_rows(tensor: tf.Tensor) -> tf.Tensor:
        block = cast(tensor, dtype)
        if not is_last_axis:
            block = raw.Reshape(tensor=block, shape=[before, length, after])
            block = raw.Transpose(x=block, perm=[0, 2, 1])
        return oriented(raw.Reshape(tensor=block, shape=[before * after, length]))

    upstream = _next(as_rows(grad)) if forward.attr("exclusive") else as_rows(grad)
    rows = oriented(of_rows(as_rows(x), upstream, *map(as_rows, more)))
    if not is_last_axis:
        rows = raw.Reshape(tensor=rows, shape=[before, after, length])
        rows = raw.Transpose(x=rows, perm=[0, 2, 1])
    return cast(raw.Reshape(tensor=rows, shape=shape), x.dtype)


def _next(rows: tf.Tensor) -> tf.Tensor:
    padded = raw.Pad(input=rows, paddings=[[0, 0], [0, 1]])
    return raw.Slice(input=padded, begin=[0, 1], size=[-1, -1])


def _suffix_sums(terms: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    """Solve ``s[i] = terms[i] + factors[i] s[i + 1]`` in each row."""
    bands = [raw.Neg(x=factors), raw.OnesLike(x=factors), raw.ZerosLike(x=factors)]
    sums = raw.TridiagonalSolve(
        diagonals=raw.Pack(values=bands, axis=1),
        rhs=raw.ExpandDims(input=terms, axis=2),
        partial_pivoting=False,
    )
    return raw.Squeeze(input=sums, axis=[2])
