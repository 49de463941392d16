"""Elementwise ops and small reductions that are a short formula of others."""

import functools

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.lowerings.table import is_real, lowers
from tfx_passes.lowerings.tensors import along, checked, clip, masked, rank, unless, zero

raw = tf.raw_ops


@lowers("Snapshot", "DeepCopy", "GuaranteeConst", "PreventGradient", applies=lambda node: True)
def unchanged(x: tf.Tensor, op: str) -> tf.Tensor:
    return tf.stop_gradient(x) if op == "PreventGradient" else x


@lowers("ClipByValue")
def clip_by_value(x: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return clip(x, low, high)


@lowers("SquaredDifference")
def squared_difference(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    difference = raw.Sub(x=x, y=y)
    return raw.Mul(x=difference, y=difference)


@lowers("AddN", applies=lambda node: is_real(node) and node.output.dtype is not tf.variant)
def add_n(*terms: tf.Tensor) -> tf.Tensor:
    return functools.reduce(tf.add, terms)


@lowers("BiasAdd", "BiasAddV1")
def bias_add(x: tf.Tensor, bias: tf.Tensor, data_format: bytes = b"NHWC") -> tf.Tensor:
    return x + (along(bias, 1, x) if data_format == b"NCHW" else bias)


@lowers("Inv")
def reciprocal(x: tf.Tensor) -> tf.Tensor:
    return raw.Reciprocal(x=x)


@lowers("MulNoNan")
def multiply_no_nan(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return masked((y != 0) | is_finite(x), x) * y


@lowers("DivNoNan")
def divide_no_nan(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return masked(y != 0, x) / masked(y != 0, y, 1)


@lowers("Rsqrt")
def reciprocal_root(x: tf.Tensor) -> tf.Tensor:
    return 1 / tf.sqrt(x)


@lowers("CheckNumerics", "CheckNumericsV2")
def check_numerics(x: tf.Tensor, message: bytes) -> tf.Tensor:
    return checked(
        x,
        tf.reduce_all(is_finite(tf.reshape(x, [-1]))),
        message + b" : Tensor had NaN or Inf values",
    )


@lowers("EnsureShape")
def ensure_shape(x: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """A reshape fails on other sizes too, unless the tensor is empty."""
    if shape.rank is None or x.shape.is_subtype_of(shape):
        return x
    found = tf.shape(x)
    return tf.reshape(x, [found[axis] if size is None else size for axis, size in enumerate(shape)])


@lowers("ToBool")
def truth(x: tf.Tensor) -> tf.Tensor:
    return tf.size(x) > 0 if rank(x) else x != zero(x)


@lowers("Rank", applies=lambda node: True)
def number_of_axes(x: tf.Tensor) -> tf.Tensor:
    return tf.size(tf.shape(x))


@lowers("IsFinite")
def is_finite(x: tf.Tensor) -> tf.Tensor:
    return tf.abs(x) <= x.dtype.max


@lowers("ApproximateEqual")
def approximate_equal(x: tf.Tensor, y: tf.Tensor, tolerance: float) -> tf.Tensor:
    return tf.abs(x - y) <= tf.cast(tolerance, x.dtype)


@lowers("IsInf")
def is_inf(x: tf.Tensor) -> tf.Tensor:
    return tf.abs(x) > x.dtype.max


@lowers("Cross")
def cross(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    (a0, a1, a2), (b0, b1, b2) = tf.unstack(a, 3, -1), tf.unstack(b, 3, -1)
    return tf.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], -1)


@lowers("L2Loss")
def l2_loss(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x * x) / 2


@lowers("EuclideanNorm", applies=lambda node: node.output.dtype.is_floating)
def euclidean_norm(x: tf.Tensor, axes: tf.Tensor, keep_dims: bool) -> tf.Tensor:
    total = tf.reduce_sum(x * x, axes, keep_dims)
    return unless(total == 0, tf.sqrt(unless(total == 0, total, 1)))  # Its slope at 0 is 0.


def _may_not_broadcast(node: Node) -> bool:
    return not node.attrs["incompatible_shape_error"]


@lowers("Equal", "NotEqual", applies=_may_not_broadcast)
def compare(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    """``==`` gives one scalar for shapes that do not fit; other code cannot have meant that."""
    return getattr(raw, op)(x=x, y=y)
