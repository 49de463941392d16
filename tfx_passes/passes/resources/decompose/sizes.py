"""Sizes as Python numbers where they are known, so that static graphs stay static."""

from typing import Any

import tensorflow as tf


def dims(x: tf.Tensor, start: int = 0, stop: int | None = None) -> Any:
    """``shape(x)[start:stop]``, as a list or a tensor."""
    known = x.shape[start:stop] if x.shape.rank is not None else x.shape
    if known.is_fully_defined():
        return known.as_list()
    shape = tf.raw_ops.Shape(input=x)
    return shape if (start, stop) == (0, None) else shape[start:stop]


def count(x: tf.Tensor, start: int = 0, stop: int | None = None) -> Any:
    """The product of ``shape(x)[start:stop]``, as an int or a tensor."""
    shape = dims(x, start, stop)
    if isinstance(shape, list):
        return tf.TensorShape(shape).num_elements()
    return tf.raw_ops.Prod(input=shape, axis=[0])


def reshape(x: tf.Tensor, shape: Any) -> tf.Tensor:
    if isinstance(shape, list):
        if (
            x.shape.is_fully_defined()
            and not any(map(tf.is_tensor, shape))
            and x.shape.as_list() == shape
        ):
            return x
        shape = tf.convert_to_tensor(shape, tf.int32)
    return tf.raw_ops.Reshape(tensor=x, shape=shape)


def shaped_like(x: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """``x``, which must fit ``like``: where a kernel would fail, arithmetic must not broadcast."""
    return reshape(x, dims(like))


def positions(size: Any) -> tf.Tensor:
    return tf.raw_ops.Range(start=0, limit=size, delta=1)


def join(*parts: Any) -> tf.Tensor:
    return tf.raw_ops.ConcatV2(values=parts, axis=0)


def take(x: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.GatherV2(params=x, indices=indices, axis=0)


def as_int(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(x, tf.int32)


def is_within(indices: tf.Tensor, size: Any) -> tf.Tensor:
    return (indices >= 0) & (indices < tf.cast(size, indices.dtype))
