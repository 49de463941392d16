"""An op on more axes than a consumer takes, as the same op on fewer."""

import functools
from collections.abc import Callable

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.table import Rule
from tfx_passes.lowerings.tensors import (
    Size,
    known,
    positions_in,
    product,
    rank,
    same_op,
    sizes,
)
from tfx_passes.ops import traits


def flattening_for(node: Node) -> Rule | None:
    if max(value.shape.rank or 0 for value in (*node.inputs, *node.outputs)) < 5:
        return None
    if traits.is_elementwise(node.op):
        return _on_vectors
    if node.op in traits.REDUCTIONS:
        return _reduce_rows
    return _RULES.get(node.op)


def _on_vectors(*operands: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    """It goes backwards, as converters see through plain reshapes and restore the axes."""
    count = max(map(rank, operands))
    shapes = [[1] * (count - rank(x)) + sizes(x) for x in operands]
    dims = [functools.reduce(_broadcast_size, column) for column in zip(*shapes, strict=True)]
    backwards = tf.range(product(dims) - 1, -1, -1)
    vectors = [
        tf.gather(
            tf.reshape(x, [-1]), _sources(backwards, dims, shape) if len(shapes) > 1 else backwards
        )
        for x, shape in zip(operands, shapes, strict=True)
    ]
    # Along the first axis, the gather would have a sparse gradient, which some ops cannot take.
    row = tf.expand_dims(same_op(op, attrs, vectors)[0], 0)
    return tf.reshape(tf.gather(row, backwards, axis=1), dims)


def _broadcast_size(a: Size, b: Size) -> Size:
    if isinstance(a, int) or isinstance(b, int):
        fixed, other = (a, b) if isinstance(a, int) else (b, a)
        return other if fixed == 1 else fixed
    return tf.where(a == 1, b, a)


def _sources(positions: tf.Tensor, dims: list[Size], own: list[Size]) -> tf.Tensor:
    """Where a tensor of the sizes ``own`` has the entries that its broadcast has there."""
    sources, step = tf.zeros_like(positions), 1
    for size, length in zip(dims[::-1], own[::-1], strict=True):
        size = tf.maximum(size, 1)
        sources += tf.minimum(positions % size, length - 1) * step
        positions, step = positions // size, step * length
    return sources


def _reduce_rows(x: tf.Tensor, axes: tf.Tensor, op: str, keep_dims: bool) -> tf.Tensor:
    return by_rows(x, axes, keep_dims, lambda rows: getattr(tf.raw_ops, op)(input=rows, axis=1))


def by_rows(
    x: tf.Tensor, axes: tf.Tensor, keep_dims: bool, reduce: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """A reduction, given one that makes a number of each row of a matrix."""
    dims = sizes(x)
    reduced = sorted({axis % rank(x) for axis in tf.nest.flatten(known(axes, "axis"))})
    kept = [axis for axis in range(rank(x)) if axis not in reduced]
    shape = [product([dims[axis] for axis in group]) for group in (kept, reduced)]
    ordered = x if kept + reduced == sorted(kept + reduced) else tf.transpose(x, kept + reduced)
    with_ones = [1 if axis in reduced else size for axis, size in enumerate(dims)]
    results = reduce(tf.reshape(ordered, shape))
    return tf.reshape(results, with_ones if keep_dims else [dims[axis] for axis in kept])


def _on_rows(x: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    *batch, width = sizes(x)
    (result,) = same_op(op, attrs, [tf.reshape(x, [product(batch), width])])
    return tf.reshape(result, sizes(x))


def _taken(x: tf.Tensor, axis: int, positions: tf.Tensor) -> tf.Tensor:
    """A gather along one axis, with the axes on either side of it joined."""
    dims = sizes(x)
    before, after = dims[:axis], dims[axis + 1 :]
    rows = tf.reshape(x, [product(before), dims[axis], product(after)])
    return tf.reshape(tf.gather(rows, positions, axis=1), [*before, tf.size(positions), *after])


def _slice(x: tf.Tensor, begin: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    for axis in range(rank(x)):
        x = _taken(x, axis, tf.slice(positions_in(x, axis), begin[axis:][:1], size[axis:][:1]))
    return x


def _tile(x: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    for axis in range(rank(x)):
        x = _taken(x, axis, tf.tile(positions_in(x, axis), counts[axis:][:1]))
    return x


def _broadcast(x: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    wanted = tf.unstack(tf.cast(shape, tf.int32))
    dims = [1] * (len(wanted) - rank(x)) + sizes(x)
    x = tf.reshape(x, dims)
    for axis, (size, own) in enumerate(zip(wanted, dims, strict=True)):
        x = _taken(x, axis, tf.minimum(tf.range(size), own - 1))
    return x


_RULES: dict[str, Rule] = {
    "BroadcastTo": _broadcast,
    "LogSoftmax": _on_rows,
    "Softmax": _on_rows,
    "Slice": _slice,
    "Tile": _tile,
}
