"""Small things that many rules need."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from tfx_passes._tf_private import marking_ops
from tfx_passes.ir import Node
from tfx_passes.ir.kernels import AttrKey, attr_protos
from tfx_passes.lowerings.table import CannotLowerError, is_real
from tfx_passes.ops.traits import DISTINCT_MARK

Size = Any  # An int, or a scalar tensor.
FAR_OUTSIDE = 2**30  # As a position, it makes the op that gets it fail.


def is_integer(node: Node) -> bool:
    return bool(node.inputs[0].dtype.is_integer)


def is_float(node: Node) -> bool:
    return bool(node.inputs[0].dtype.is_floating)


def has_channels_last(node: Node) -> bool:
    return is_real(node) and node.attrs.get("data_format", b"C").endswith(b"C")


def rank(x: tf.Tensor) -> int:
    if x.shape.rank is None:
        raise CannotLowerError("the rank of an operand is unknown; give it with set-input-shapes")
    return int(x.shape.rank)


def known(x: tf.Tensor, what: str) -> Any:
    """A constant operand as a Python number or list."""
    value = tf.get_static_value(x)
    if value is None:
        raise CannotLowerError(f"its {what} is known only at run time; make it a constant")
    return value.tolist()


def sizes(x: tf.Tensor) -> list[Size]:
    shape = tf.shape(x)
    return [shape[axis] if x.shape[axis] is None else x.shape[axis] for axis in range(rank(x))]


def product(factors: list[Size]) -> Size:
    result = 1
    for factor in factors:
        result = factor if isinstance(result, int) and result == 1 else result * factor
    return result


def column(x: tf.Tensor) -> tf.Tensor:
    return tf.expand_dims(x, -1)


def columns_of(x: tf.Tensor, count: int) -> list[tf.Tensor]:
    """``tf.unstack`` along the last axis, which in TFLite fails if there are no rows."""
    return [tf.gather(x, number, axis=rank(x) - 1) for number in range(count)]


def floats(count: Size) -> tf.Tensor:
    return tf.cast(tf.range(count), tf.float32)


def clip(x: tf.Tensor, low: Any, high: Any) -> tf.Tensor:
    return tf.maximum(tf.minimum(x, high), low)


def along(vector: tf.Tensor, axis: int, like: tf.Tensor) -> tf.Tensor:
    """``vector``, ready to be broadcast along one axis of ``like``."""
    return tf.reshape(vector, [tf.size(vector)] + [1] * (rank(like) - 1 - axis % rank(like)))


def zero(like: tf.Tensor) -> tf.Tensor:
    return tf.zeros([], like.dtype)


def masked(condition: tf.Tensor, x: tf.Tensor, otherwise: float = 0) -> tf.Tensor:
    return tf.where(condition, x, tf.constant(otherwise, x.dtype))


def unless(condition: tf.Tensor, x: tf.Tensor, instead: float = 0) -> tf.Tensor:
    """Optimisers turn ``~(x > y)`` into ``x <= y``, which differs for NaN."""
    return tf.where(condition, tf.constant(instead, x.dtype), x)


def magnitude(x: tf.Tensor) -> tf.Tensor:
    """Unlike ``abs``, it has the slope 1 at 0, which a smooth function of ``x`` needs."""
    return with_sign_of(x, x)


def with_sign_of(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.where(x < 0, -y, y)


def with_slope_of(x: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """``value``, with the gradient that ``x`` has."""
    finite = masked(tf.abs(x) <= x.dtype.max, x)
    return tf.stop_gradient(value) - (tf.stop_gradient(finite) - finite)


def checked(x: tf.Tensor, condition: tf.Tensor, message: bytes) -> tf.Tensor:
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
        return tf.identity(x)


def marked(mark: str) -> AbstractContextManager[Any]:
    """Sets this attribute on the ops made inside."""
    return marking_ops(tf.compat.v1.get_default_graph(), {mark: AttrValue(b=True)})


def distinct_positions() -> AbstractContextManager[Any]:
    """Marks the scatters made inside as never getting a position twice."""
    return marked(DISTINCT_MARK)


def overwritten(rows: tf.Tensor, positions: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
    """``rows`` with ``updates`` at distinct ``positions``. Only positions are scattered."""
    count = tf.shape(rows)[0]
    numbers = count + tf.range(tf.shape(updates)[0])
    with distinct_positions():
        sources = tf.tensor_scatter_nd_update(tf.range(count), column(positions), numbers)
    return tf.gather(tf.concat([rows, updates], 0), sources)


def flat_positions(indices: tf.Tensor, shape: list[Size], outside: Size = FAR_OUTSIDE) -> tf.Tensor:
    """For coordinates along the last axis of ``indices``, a vector of row-major positions."""
    rows = tf.reshape(indices, [-1, len(shape)])
    is_inside = tf.reduce_all((rows >= 0) & (rows < tf.cast(tf.stack(shape), rows.dtype)), 1)
    columns = columns_of(tf.cast(rows, tf.int32), len(shape))
    positions = columns[0]
    for size, coordinate in zip(shape[1:], columns[1:], strict=True):
        positions = positions * size + coordinate
    return tf.where(is_inside, positions, outside)


def count_below(rows: tf.Tensor, values: tf.Tensor, or_equal: bool) -> tf.Tensor:
    """For each of ``values[b]``, how many of the sorted ``rows[b]`` are less: a binary search."""
    batch, length = sizes(rows)
    flat, starts = tf.reshape(rows, [-1]), column(tf.range(batch) * length)
    flat = tf.concat([tf.zeros([1], rows.dtype), flat], 0)  # So that an empty row can be read.
    count = tf.zeros(tf.shape(values), tf.int32)
    for bit in reversed(range(length.bit_length() if isinstance(length, int) else 30)):
        more = tf.minimum(count + 2**bit, length)
        entry = tf.gather(flat, starts + more)
        count = tf.where(entry <= values if or_equal else entry < values, more, count)
    return count


def positions_in(x: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.range(sizes(x)[axis])


def positions_where(condition: tf.Tensor) -> tf.Tensor:
    """The positions in a vector at which it is true."""
    return tf.reshape(tf.where(condition), [-1])


def backward(forward: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    """The gradient of a rule, which is what the gradient op of that rule's op computes."""
    y = forward(x)
    return tf.convert_to_tensor(tf.gradients(y, x, tf.cast(dy, y.dtype))[0])


def broadcast(*tensors: tf.Tensor) -> list[tf.Tensor]:
    """All in their common shape."""
    static = functools.reduce(tf.broadcast_static_shape, (x.shape for x in tensors))
    if len(tensors) == 1 or all(x.shape.is_fully_defined() and x.shape == static for x in tensors):
        return list(tensors)
    shape = functools.reduce(tf.broadcast_dynamic_shape, map(tf.shape, tensors))
    return [tf.broadcast_to(x, shape) for x in tensors]


def same_op(
    op: str, attrs: AttrKey, operands: Sequence[tf.Tensor], **changed: Any
) -> list[tf.Tensor]:
    """The op that a rule replaces, on other operands or with some attributes changed."""
    protos = attr_protos(list((dict(attrs) | changed).items()))
    return list(tf.compat.v1.get_default_graph().create_op(op, operands, attrs=protos).outputs)


def lasting_copy(tensor: tf.Tensor) -> tf.Tensor:
    """A copy that converters do not see through."""
    return tf.gather(tf.expand_dims(tensor, 0), 0)


def repeated_along(x: tf.Tensor, axis: int, count: tf.Tensor | int) -> tf.Tensor:
    """``tf.tile`` along one axis, by a gather."""
    length = sizes(x)[axis]
    return tf.gather(x, tf.range(length * count) % tf.maximum(length, 1), axis=axis)
