"""Tensors whose size depends on the data. XLA pads them, and many of its ops count the padding."""

from collections.abc import Callable

import tensorflow as tf

from tfx_passes.analysis.shapes import Dim, Shapes, Symbol
from tfx_passes.backends.legality.forms import Form
from tfx_passes.ir import Node
from tfx_passes.lowerings.padding import opaque
from tfx_passes.lowerings.table import CannotLowerError
from tfx_passes.lowerings.tensors import column, rank, repeated_along, sizes
from tfx_passes.ops import traits
from tfx_passes.ops.operands import channel_axis


def is_padded(dim: Dim | None) -> bool:
    return isinstance(dim, Symbol) and dim.runtime


def padded_form(node: Node, shapes: Shapes) -> Form:
    """The facts of a node's form that say where its operands are padded."""
    facts = set()
    for value in node.inputs:
        dims = shapes[value].dims or ()
        for axis, dim in enumerate(dims):
            if is_padded(dim):
                facts.add("padded=first" if axis == 0 else "padded=other")
    return frozenset(facts)


def _tile(x: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    for axis in range(rank(x)):
        x = repeated_along(x, axis, tf.cast(counts[axis], tf.int32))
    return x


def _where(condition: tf.Tensor) -> tf.Tensor:
    """By sorting. XLA's own op loses the last positions if the bound is near a power of two."""
    is_true = tf.reshape(tf.cast(condition, tf.bool), [-1])
    total, count = tf.size(is_true), tf.reduce_sum(tf.cast(is_true, tf.int32))
    ordered = -tf.math.top_k(tf.where(is_true, -tf.range(total), -total), total).values
    positions = tf.cast(column(ordered[: opaque(count)]), tf.int64)
    coordinates: list[tf.Tensor] = []
    for size in reversed(sizes(condition)):
        size = tf.cast(tf.maximum(size, 1), tf.int64)
        coordinates.insert(0, positions % size)
        positions //= size
    return tf.concat(coordinates, 1)


def _no_rule(*_: tf.Tensor) -> tf.Tensor:
    raise CannotLowerError("no rule avoids that")


def special_rule(node: Node, shapes: Shapes) -> Callable[..., tf.Tensor] | None:
    """For the cases that XLA silently gets wrong although their padded form was shown."""
    if node.op == "Where" and padded_form(node, shapes):
        return _where
    if len(node.inputs) < 2:
        return None
    second = shapes[node.inputs[1]]
    row_sizes = (shapes[node.inputs[0]].dims or ())[len(second.dims or ()) :]
    if node.op == "DynamicPartition" and any(map(is_padded, row_sizes)):
        return _no_rule  # An empty part would have rows as long as their bound.
    if node.op in traits.CONVOLUTIONS:
        dims = shapes[node.inputs[0]].dims or (None, None)
        channels = dims[channel_axis(node.attrs["data_format"])]
        return _no_rule if any(map(is_padded, (channels, *(second.dims or ())))) else None
    # In a shape or a count, it takes the bound of such a size for the size.
    numbers = second.contents or ()
    if not any(map(is_padded, numbers)):
        return None
    fills_in_rest = node.op == "Reshape" and -1 in numbers and not padded_form(node, shapes)
    if fills_in_rest or "BackpropFilter" in node.op:
        return _no_rule
    return _tile if node.op == "Tile" else None
