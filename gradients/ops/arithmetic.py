"""Remainders, guarded products and quotients, and the sign and angle of a complex number."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._common import (
    cast,
    conjugate,
    equals,
    real_part,
    unbroadcast,
    where,
)
from gradients.registry import Forward, gradient


@gradient("Mod", "TruncateMod", stock="no gradient")
def remainder(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor]:
    """Differentiates between the jumps.

    For ``z = x - q y`` with the whole number ``q``: ``dx = dz`` and ``dy = -q dz``.
    """
    x, y = forward.inputs
    # Truncating x / y would be off by one where the division rounds up to a whole number.
    minus_quotient = raw.StopGradient(input=raw.Rint(x=(forward.outputs[0] - x) / y))
    return [unbroadcast(grad, x, y), unbroadcast(grad * minus_quotient, y, x)]


@gradient("MulNoNan", "MatrixSquareRoot", "TridiagonalSolve", stock="wrong for complex input")
def conjugated(forward: Forward, grad: tf.Tensor) -> Any:
    """TensorFlow's formula, with the conjugate that it leaves out.

    For a holomorphic op with Jacobian ``J``: ``dx = conj(transpose(J) conj(dy))``.
    """
    gradients = forward.stock(conjugate(grad))
    return tf.nest.map_structure(conjugate, gradients) if grad.dtype.is_complex else gradients


@gradient("Xlogy", "Xlog1py", stock="wrong for complex input")
def scaled_logarithm(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """The gradient of ``x log y``, also where ``x`` is 0.

    ``dx = conj(log y) dz`` and ``dy = conj(x / y) dz``, with ``1 + y`` for ``y`` in Xlog1py.
    """
    x, y = forward.inputs
    is_shifted = forward.type == "Xlog1py"
    dx = dy = None
    if forward.needs(0):
        logarithm = raw.Log1p(x=y) if is_shifted else raw.Log(x=y)
        dx = unbroadcast(raw.Mul(x=grad, y=conjugate(logarithm)), x, y)
    if forward.needs(1):
        slope = raw.Xdivy(x=x, y=y + 1 if is_shifted else y)
        dy = unbroadcast(raw.Mul(x=grad, y=conjugate(slope)), y, x)
    return [dx, dy]


@gradient("Xdivy", stock="0 for `x` where `x` is 0; wrong for complex input")
def xdivy(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor | None]:
    """The gradient of ``x / y``, and 0 where both are 0.

    ``dx = dz / conj(y)`` and ``dy = -dz conj(x / y**2)``.
    """
    x, y = map(conjugate, forward.inputs)
    undefined = raw.LogicalAnd(x=equals(x, 0), y=equals(y, 0))
    divisor = where(undefined, 1, y)
    dx = raw.RealDiv(x=where(undefined, 0, grad), y=divisor)
    dy = raw.Mul(x=dx, y=raw.Xdivy(x=x, y=divisor)) if forward.needs(1) else None
    return [
        unbroadcast(dx, x, y) if forward.needs(0) else None,
        None if dy is None else raw.Neg(x=unbroadcast(dy, y, x)),
    ]


@gradient("Sign", stock="0 for complex input")
def sign(forward: Forward, grad: tf.Tensor) -> tf.Tensor:
    """Differentiates the phase of a complex number; 0 at 0.

    For ``s = x / |x|``: ``dx = (ds - s Re(conj(s) ds)) / |x|``.
    """
    (x,) = forward.inputs
    if not x.dtype.is_complex:
        return raw.ZerosLike(x=x)
    phase = raw.Sign(x=x)
    modulus = cast(raw.ComplexAbs(x=x, Tout=x.dtype.real_dtype), x.dtype)
    return raw.DivNoNan(x=grad - phase * real_part(conjugate(phase) * grad), y=modulus)


@gradient("Atan2", stock="NaN at 0")
def angle_of_parts(forward: Forward, grad: tf.Tensor) -> list[tf.Tensor]:
    """Takes the slopes at the origin to be 0.

    For ``a = atan2(y, x)``: ``dy = x da / (x² + y²)`` and ``dx = -y da / (x² + y²)``.
    """
    y, x = forward.inputs
    is_origin = equals(x, 0) & equals(y, 0)
    scaled = where(is_origin, 0, grad / where(is_origin, 1, x * x + y * y))
    return [unbroadcast(x * scaled, y, x), unbroadcast(-y * scaled, x, y)]


@gradient("Angle", stock="NaN at 0")
def angle(forward: Forward, grad: tf.Tensor) -> tf.Tensor:
    """Takes the slope at 0 to be 0.

    For ``a = angle(x)``: ``dx = i da / conj(x)``.
    """
    (x,) = forward.inputs
    turned = raw.Complex(real=raw.ZerosLike(x=grad), imag=grad, Tout=x.dtype)
    is_zero = equals(x, 0)
    return where(is_zero, 0, turned / conjugate(where(is_zero, 1, x)))
