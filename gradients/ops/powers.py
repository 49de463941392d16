"""Squares, powers and roots, and with them the Euclidean distance at 0.

The square root sends an infinite gradient to a sum of squares that is 0, and ``inf * 0`` is NaN.
By convention, a square's gradient is 0 where its operand is 0 and the incoming gradient is
infinite. An incoming NaN stays, and the square root alone stays infinite at 0.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import (
    cast,
    conjugate,
    constant,
    equals,
    real_part,
    unbroadcast,
    where,
)
from gradients.registry import Forward, gradient

_NAN_DISTANCE = "NaN under a square root at 0"


def _may_be_infinite(grad: tf.Tensor) -> bool:
    if not grad.dtype.is_floating:
        return False
    # One test is cheaper than the masks that it nearly always saves.
    return not tf.executing_eagerly() or not np.isfinite(np.asarray(grad)).all()


def _without_infinities(grad: tf.Tensor, at: tf.Tensor) -> tf.Tensor:
    return where(raw.LogicalAnd(x=at, y=raw.IsInf(x=grad)), 0, grad)


def _times_operand(grad: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """``grad * conj(x)``, under the convention."""
    if _may_be_infinite(grad):
        grad = _without_infinities(grad, equals(x, 0))
    return raw.Mul(x=grad, y=conjugate(x))


def _twice(x: tf.Tensor) -> tf.Tensor:
    return raw.Mul(x=x, y=constant(2, x))


@gradient("Square", stock=_NAN_DISTANCE)
def square(forward: Forward, grad: tf.Tensor) -> tf.Tensor:
    """0 where ``x`` is 0 and the incoming gradient is infinite.

    Elsewhere ``dx = 2 conj(x) dy``.
    """
    return _twice(_times_operand(grad, forward.inputs[0]))


@gradient("L2Loss", stock=_NAN_DISTANCE)
def l2_loss(forward: Forward, grad: tf.Tensor) -> tf.Tensor:
    """0 where ``x`` is 0 and the incoming gradient is infinite.

    Elsewhere ``dx = x dy``.
    """
    return _times_operand(grad, forward.inputs[0])


@gradient("Mul", stock=f"for `x * x`, {_NAN_DISTANCE}")
def multiply(forward: Forward, grad: tf.Tensor) -> Any:
    """A tensor times itself is treated as a square; other products are left alone.

    ``dx = conj(y) dz`` and ``dy = conj(x) dz``.
    """
    x, y = forward.inputs
    return [_times_operand(grad, x)] * 2 if x is y else forward.stock(grad)


@gradient("SquaredDifference", stock=f"wrong for complex operands; {_NAN_DISTANCE}")
def squared_difference(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Differentiates the squared modulus; 0 where ``x = y`` and the incoming gradient is infinite.

    Elsewhere ``dx = -dy = 2 (x - y) Re(dz)``.
    """
    x, y = forward.inputs
    slope = _twice(_times_operand(real_part(grad), conjugate(raw.Sub(x=x, y=y))))
    return [
        unbroadcast(slope, x, y) if forward.needs(0) else None,
        raw.Neg(x=unbroadcast(slope, y, x)) if forward.needs(1) else None,
    ]


@gradient("Pow", stock=f"NaN for `0 ** 0`, so at higher orders of `0 ** n`; {_NAN_DISTANCE}")
def power(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """``x ** 0`` has gradient 0 at 0, and ``x ** 2`` is treated as a square.

    For ``z = x ** y``: ``dx = conj(y x ** (y - 1)) dz`` and ``dy = conj(z log x) dz``. As in
    TensorFlow, ``dy`` is 0 where the logarithm does not exist.
    """
    x, y = forward.inputs
    if x.dtype.is_integer:
        return forward.stock(grad)
    dx = dy = None
    if forward.needs(0):
        dx = unbroadcast(_base_gradient(x, y, grad), x, y)
    if forward.needs(1):
        no_log = equals(x, 0) if x.dtype.is_complex else raw.LessEqual(x=x, y=constant(0, x))
        slope = raw.Mul(x=forward.outputs[0], y=raw.Log(x=where(no_log, 1, x)))
        dy = unbroadcast(raw.Mul(x=grad, y=conjugate(slope)), y, x)
    return [dx, dy]


def _base_gradient(x: tf.Tensor, y: tf.Tensor, grad: tf.Tensor) -> tf.Tensor:
    exponent = tf.get_static_value(y) if y.shape.rank == 0 else None
    if (exponent is None or exponent == 2) and _may_be_infinite(grad):
        grad = _without_infinities(grad, raw.LogicalAnd(x=equals(x, 0), y=equals(y, 2)))
    if exponent is None or exponent == 0 or x.dtype.is_complex:
        # The slope is the same for any base here. The complex kernel makes NaN of 0 ** 0.
        flat = raw.LogicalOr(x=equals(y, 0), y=equals(y, 1)) if x.dtype.is_complex else equals(y, 0)
        x = where(raw.LogicalAnd(x=flat, y=equals(x, 0)), 1, x)
    slope = raw.Mul(x=raw.Pow(x=x, y=raw.Sub(x=y, y=constant(1, y))), y=y)
    return raw.Mul(x=grad, y=conjugate(slope))


@gradient("SqrtGrad", stock="NaN for a distance of 0, in forward mode and at second order")
def sqrt_grad(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor]:
    """An incoming 0 gives 0 where the root is 0, as it does in the op itself.

    For ``z = g / (2 conj(y))``: ``dg = dz / (2 y)`` and ``dy = -2 z conj(dg)``.
    """
    dg = raw.SqrtGrad(y=conjugate(forward.inputs[0]), dy=grad)
    return [raw.MulNoNan(x=forward.outputs[0], y=conjugate(raw.Mul(x=dg, y=constant(-2, dg)))), dg]


@gradient("EuclideanNorm", stock="wrong for complex input")
def euclidean_norm(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """Ignores the imaginary part of the incoming gradient, since the norm is real.

    ``dx = Re(dy) x / y``, and 0 where ``y`` is 0.
    """
    (x, axes), (y,) = forward.inputs, forward.outputs
    if not forward.attr("keep_dims"):
        rank = raw.Rank(input=x)
        reduced = raw.Reshape(tensor=cast(axes, tf.int32), shape=[-1, 1]) % rank
        is_reduced = raw.Any(input=raw.Equal(x=reduced, y=tf.range(rank)), axis=0)
        kept = where(is_reduced, 1, raw.Shape(input=x))
        y, grad = (raw.Reshape(tensor=tensor, shape=kept) for tensor in (y, grad))
    return [raw.Mul(x=raw.DivNoNan(x=x, y=y), y=real_part(grad)), None]
