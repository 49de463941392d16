"""Reductions by id: segments, scatters and counts, all by way of unsorted segments."""

import math
import re

import tensorflow as tf

from tfx_passes.lowerings.table import CannotLowerError, lowers
from tfx_passes.lowerings.tensors import (
    FAR_OUTSIDE,
    Size,
    along,
    column,
    flat_positions,
    product,
    rank,
    sizes,
    zero,
)

_KINDS = ("Sum", "Prod", "Max", "Min")


def reduce_by_id(kind: str, data: tf.Tensor, ids: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    op = getattr(tf.raw_ops, f"UnsortedSegment{kind}")
    return op(data=data, segment_ids=tf.cast(ids, tf.int32), num_segments=tf.cast(count, tf.int32))


def _members(ids: tf.Tensor, count: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return along(reduce_by_id("Sum", tf.ones(tf.shape(ids), tf.int32), ids, count), 0, like)


@lowers(*(f"Segment{kind}" for kind in (*_KINDS, "Mean")))
def sorted_segments(
    data: tf.Tensor, ids: tf.Tensor, count: tf.Tensor | None = None, *, op: str
) -> tf.Tensor:
    (kind,) = re.findall("Sum|Prod|Max|Min|Mean|SqrtN", op)
    if count is None:
        count = tf.reduce_max(tf.concat([[-1], tf.cast(ids, tf.int32)], 0)) + 1
    result = reduce_by_id(kind if kind in _KINDS else "Sum", data, ids, count)
    if kind in ("Sum", "Prod"):
        return result
    members = _members(ids, count, result)
    if kind in ("Max", "Min") and data.dtype.is_floating:
        # Unlike this op, the unsorted one stops at the finite numbers.
        limit = -math.inf if kind == "Max" else math.inf
        has_other = reduce_by_id("Max", tf.cast(data != limit, tf.float32), ids, count) > 0
        result = tf.where(has_other, result, tf.constant(limit, data.dtype))
    if kind in ("Max", "Min"):
        return tf.where(members > 0, result, zero(result))
    divisor = tf.cast(tf.maximum(members, 1), data.dtype)
    return tf.raw_ops.Div(x=result, y=divisor if kind == "Mean" else tf.sqrt(divisor))


@lowers(
    *(f"SparseSegment{k}{n}" for k in ("Sum", "Mean", "SqrtN") for n in ("", "WithNumSegments"))
)
def sparse_segments(data: tf.Tensor, indices: tf.Tensor, *rest: tf.Tensor, op: str) -> tf.Tensor:
    return sorted_segments(tf.gather(data, indices), *rest, op=op)


def as_rows(
    shape: list[Size], indices: tf.Tensor, updates: tf.Tensor, policy: bytes
) -> tuple[tf.Tensor, tf.Tensor, Size]:
    """The updates as rows, the position of each, and the number of positions."""
    depth = sizes(indices)[-1]
    if not isinstance(depth, int) or not depth:
        raise CannotLowerError("its indices have no fixed number of coordinates")
    positions = flat_positions(indices, shape[:depth], -1 if policy == b"IGNORE" else FAR_OUTSIDE)
    rows = tf.reshape(updates, [tf.size(positions), product(shape[depth:])])
    return rows, positions, product(shape[:depth])


@lowers("ScatterNd")
def scatter(
    indices: tf.Tensor, updates: tf.Tensor, shape: tf.Tensor, bad_indices_policy: bytes = b""
) -> tf.Tensor:
    if shape.shape.num_elements() is None:
        raise CannotLowerError("the rank of its result is unknown")
    rows, positions, count = as_rows(
        tf.unstack(tf.cast(shape, tf.int32)), indices, updates, bad_indices_policy
    )
    wide = tf.cast(rows, tf.int32) if rows.dtype is tf.bool else rows
    return tf.reshape(tf.cast(reduce_by_id("Sum", wide, positions, count), rows.dtype), shape)


@lowers(*(f"TensorScatter{kind}" for kind in ("Add", "Sub", "Max", "Min")))
def scatter_into(
    x: tf.Tensor, indices: tf.Tensor, updates: tf.Tensor, op: str, bad_indices_policy: bytes = b""
) -> tf.Tensor:
    kind = op.removeprefix("TensorScatter")
    rows, positions, count = as_rows(sizes(x), indices, updates, bad_indices_policy)
    if kind in ("Add", "Sub"):
        total = tf.reshape(reduce_by_id("Sum", rows, positions, count), sizes(x))
        return x + total if kind == "Add" else x - total
    flat = tf.reshape(x, [count, sizes(rows)[1]])
    extreme = (tf.maximum if kind == "Max" else tf.minimum)(
        flat, reduce_by_id(kind, rows, positions, count)
    )
    is_changed = _members(positions, count, flat) > 0
    if x.dtype.is_floating:  # The segments stop at the finite numbers.
        counts = tf.cast(rows != (-math.inf if kind == "Max" else math.inf), tf.float32)
        is_changed = reduce_by_id("Max", counts, positions, count) > 0
    return tf.reshape(tf.where(is_changed, extreme, flat), sizes(x))


def _with_last_writes(rows: tf.Tensor, positions: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
    """Of the updates for one position, the last one counts. Negative positions get none."""
    count = sizes(rows)[0]
    last = reduce_by_id("Max", count + tf.range(tf.size(positions)), positions, count)
    return tf.gather(tf.concat([rows, updates], 0), tf.maximum(last, tf.range(count)))


@lowers("TensorScatterUpdate")
def scatter_over(
    x: tf.Tensor, indices: tf.Tensor, updates: tf.Tensor, bad_indices_policy: bytes = b""
) -> tf.Tensor:
    rows, positions, count = as_rows(sizes(x), indices, updates, bad_indices_policy)
    flat = tf.reshape(x, [count, sizes(rows)[1]])
    return tf.reshape(_with_last_writes(flat, positions, rows), sizes(x))


@lowers("SparseToDense")
def sparse_to_dense(
    indices: tf.Tensor, shape: tf.Tensor, values: tf.Tensor, default: tf.Tensor
) -> tf.Tensor:
    dims = tf.unstack(tf.cast(shape, tf.int32))
    positions = flat_positions(indices if rank(indices) == 2 else column(indices), dims)
    values = tf.broadcast_to(values, tf.shape(positions))
    return tf.reshape(
        _with_last_writes(tf.fill([product(dims)], default), positions, values), shape
    )


@lowers("Bincount", "DenseBincount")
def bincount(
    ids: tf.Tensor, size: tf.Tensor, weights: tf.Tensor, op: str, binary_output: bool = False
) -> tf.Tensor:
    ids, size = tf.cast(ids, tf.int32), tf.cast(tf.reshape(size, []), tf.int32)
    batch = sizes(ids)[:-1] if op == "DenseBincount" else []
    starts = column(tf.range(batch[0]) * size) if batch else 0
    bins = tf.reshape(tf.where(ids < size, ids + starts, -1), [-1])
    # Empty weights stand for ones.
    padded = tf.concat([tf.reshape(weights, [-1]), tf.ones(tf.shape(bins), weights.dtype)], 0)
    amounts = tf.ones_like(bins, weights.dtype) if binary_output else padded[: tf.size(bins)]
    counts = tf.reshape(reduce_by_id("Sum", amounts, bins, product([*batch, size])), [*batch, size])
    return tf.minimum(counts, 1) if binary_output else counts


@lowers("SparseFillEmptyRows")
def fill_empty_rows(
    indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor, default: tf.Tensor
) -> list[tf.Tensor]:
    """Append an entry for each empty row, and sort by row. The sort is stable."""
    if indices.shape[1] is None:
        raise CannotLowerError("its indices have no fixed number of coordinates")
    rows = tf.cast(indices[:, 0], tf.int32)
    is_empty = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, shape[0]) < 1
    added = tf.pad(tf.where(is_empty), [[0, 0], [0, sizes(indices)[1] - 1]])
    indices = tf.concat([indices, added], 0)
    values = tf.concat([values, tf.broadcast_to(default, tf.shape(added)[:1])], 0)
    order = tf.math.top_k(-tf.cast(indices[:, 0], tf.int32), tf.size(values)).indices
    moved_to = tf.cast(tf.math.invert_permutation(order)[: tf.size(rows)], tf.int64)
    return [tf.gather(indices, order), tf.gather(values, order), is_empty, moved_to]
