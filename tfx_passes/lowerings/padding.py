"""Padding and trimming tensors, with ops that TFLite, ONNX and XLA all get right."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

Number = Any  # A Python int or an int32 scalar tensor.


def dims_of(tensor: tf.Tensor) -> list[Number]:
    """Each dimension, as a Python int where it is static."""
    if tensor.shape.is_fully_defined():
        return tensor.shape.as_list()
    dynamic = tf.shape(tensor)
    return [dynamic[axis] if dim is None else dim for axis, dim in enumerate(tensor.shape)]


def length_of(tensor: tf.Tensor) -> Number:
    static = tensor.shape[0] if tensor.shape.rank else None
    return tf.shape(tensor)[0] if static is None else static


def larger(a: Number, b: Number) -> Number:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else tf.maximum(a, b)


def zeros(dims: list[Number], dtype: tf.DType) -> tf.Tensor:
    # Fill, since tf.zeros would put a constant of that size in the graph.
    return tf.fill(tf.cast(tf.stack(dims), tf.int32) if dims else [], tf.zeros([], dtype))


def zeros_along(tensor: tf.Tensor, axis: int, count: Number) -> tf.Tensor:
    dims = dims_of(tensor)
    dims[axis] = count
    return zeros(dims, tensor.dtype)


def extended(tensor: tf.Tensor, sizes: Mapping[int, Number]) -> tf.Tensor:
    """Append zeros until the given axes have these sizes, which must not be smaller."""
    for axis, size in sizes.items():
        missing = size - dims_of(tensor)[axis]
        if not isinstance(missing, int) or missing:
            tensor = tf.concat([tensor, zeros_along(tensor, axis, missing)], axis)
    return tensor


def trimmed(tensor: tf.Tensor, sizes: Mapping[int, Number]) -> tf.Tensor:
    """Keep at most this much of the given axes. XLA mishandles a Slice of dynamic size."""
    if not sizes:
        return tensor
    return tensor[tuple(slice(sizes.get(axis)) for axis in range(max(sizes) + 1))]


def fixed(tensor: tf.Tensor, sizes: Mapping[int, Number]) -> tf.Tensor:
    """Pad or cut the axes to sizes that XLA sees as static, even if the tensor's are dynamic."""
    paddings = [[0, sizes.get(axis, 0)] for axis in range(tensor.shape.rank)]
    return trimmed(tf.raw_ops.Pad(input=tensor, paddings=paddings), sizes) if sizes else tensor


def opaque(number: tf.Tensor) -> tf.Tensor:
    """``number``, by way of a loop, behind which XLA does not look for a size's value.

    It can corrupt its own memory when it follows a size back through nested branches.
    """
    start = tf.constant(True), tf.zeros(number.shape, number.dtype)
    return tf.while_loop(lambda go, _: go, lambda *_: (tf.constant(False), number), start)[1]
