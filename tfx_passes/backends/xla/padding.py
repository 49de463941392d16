"""Tensors whose size depends on the data. XLA pads them, and many of its ops count the padding."""

import itertools
from collections.abc import Callable

import tensorflow as tf

from tfx_passes.analysis.shapes import Dim, Shapes, Symbol
from tfx_passes.backends.legality.forms import Form
from tfx_passes.ir import Node
from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.padding import opaque
from tfx_passes.lowerings.table import CannotLowerError
from tfx_passes.lowerings.tensors import (
    column,
    marked,
    positions_in,
    rank,
    repeated_along,
    same_op,
    sizes,
)
from tfx_passes.lowerings.words import is_between_integers, same_bits
from tfx_passes.ops import traits
from tfx_passes.ops.operands import channel_axis

_EQUAL_BOUNDS, _ROOMY = "_tfx_equal_bounds", "_tfx_roomy"  # On what the rules below make.
# The operands that have a row for each of the same things.
_PAIRED_ROWS = {
    "SparseToDense": (0, 2),
    **dict.fromkeys(("ScatterNd", *traits.UNSORTED_SEGMENTS), (0, 1)),
    **dict.fromkeys(("TensorScatterAdd", "TensorScatterUpdate"), (1, 2)),
}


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


def _with_room_for_two(node: Node) -> Callable[..., tf.Tensor] | None:
    """XLA forgets that a size is not fixed if its bound is 1, and returns garbage for it."""
    shape = node.inputs[0].shape
    may_be_single = shape.rank and set(shape.as_list()) <= {1, None}
    return _where_among_two if may_be_single and _ROOMY not in node.attrs else None


def _where_among_two(condition: tf.Tensor) -> tf.Tensor:
    spare = tf.cast(tf.size(condition) == 1, tf.int32)
    padded = tf.pad(condition, [[0, spare]] + [[0, 0]] * (rank(condition) - 1))
    with marked(_ROOMY):
        return tf.where(padded)


def _shared_axes(node: Node, rank: int) -> tuple[tuple[int, ...], list[int]]:
    """The operands that have to agree in size, and along which axes."""
    if node.op in _PAIRED_ROWS:
        return _PAIRED_ROWS[node.op], [0]
    if node.op == "Select":
        return (0, 1, 2), list(range(rank))
    joined = node.inputs[-1].constant() if node.op == "ConcatV2" else None
    if node.op != "Pack" and joined is None:
        return (), []
    axes = [axis for axis in range(rank) if joined is None or axis != joined.numpy() % rank]
    return tuple(range(node.attrs["N"])), axes


def _with_equal_bounds(node: Node, shapes: Shapes) -> Callable[..., tf.Tensor] | None:
    """Where sizes have to agree, XLA wants the padding to agree too."""
    slots, axes = _shared_axes(node, len(shapes[node.inputs[0]].dims or ()))
    dims = [shapes[node.inputs[slot]].dims or () for slot in slots]
    if _EQUAL_BOUNDS in node.attrs or not all(dims):
        return None
    columns = {axis: {each[axis] for each in dims} for axis in axes}
    axes = [
        axis for axis, found in columns.items() if len(found) > 1 and any(map(is_padded, found))
    ]

    def rule(*given: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
        operands = list(given)
        for axis, slot in itertools.product(axes, slots[1:]):
            positions = positions_in(operands[slots[0]], axis)
            operands[slot] = tf.gather(operands[slot], positions, axis=axis)
        with marked(_EQUAL_BOUNDS):
            return same_op(op, attrs, operands)[0]

    return rule if axes else None


def no_rule(*_: tf.Tensor) -> tf.Tensor:
    raise CannotLowerError("no rule avoids that")


def special_rule(node: Node, shapes: Shapes) -> Callable[..., tf.Tensor] | None:
    """For the cases that XLA silently gets wrong although their padded form was shown."""
    if node.op == "Where":
        return _where if padded_form(node, shapes) else _with_room_for_two(node)
    if node.op == "Bitcast" and padded_form(node, shapes):
        return same_bits if is_between_integers(node) else None
    if len(node.inputs) < 2:
        return None
    if rule := _with_equal_bounds(node, shapes):
        return rule
    second = shapes[node.inputs[1]]
    row_sizes = (shapes[node.inputs[0]].dims or ())[len(second.dims or ()) :]
    if node.op == "DynamicPartition" and any(map(is_padded, row_sizes)):
        return no_rule  # An empty part would have rows as long as their bound.
    if node.op in traits.CONVOLUTIONS:
        dims = shapes[node.inputs[0]].dims or (None, None)
        channels = dims[channel_axis(node.attrs["data_format"])]
        return no_rule if any(map(is_padded, (channels, *(second.dims or ())))) else None
    if node.op == "BatchToSpaceND" and padded_form(node, shapes):
        # Its lowering slices by the crops, and we cannot see whether a matrix holds such a size.
        return None if node.inputs[2].constant() else no_rule
    # In a shape or a count, it takes the bound of such a size for the size.
    numbers = second.contents or ()
    if not any(map(is_padded, numbers)):
        return None
    fills_in_rest = node.op == "Reshape" and -1 in numbers and not padded_form(node, shapes)
    if fills_in_rest or "BackpropFilter" in node.op:
        return no_rule
    return _tile if node.op == "Tile" else None
