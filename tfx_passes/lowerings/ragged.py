"""Ragged and sparse tensors, by gathers and running totals."""

import tensorflow as tf

from tfx_passes.lowerings.table import CannotLowerError, lowers
from tfx_passes.lowerings.tensors import (
    Size,
    broadcast,
    checked,
    column,
    columns_of,
    masked,
    product,
    rank,
    sizes,
)


def splits_of(lengths: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.concat([[0], lengths], 0))


def counts_of(ids: tf.Tensor, size: Size) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(tf.ones_like(ids), ids, size)


def places(splits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each value, its row and its position in that row."""
    total = splits[-1]
    rows = tf.cumsum(counts_of(masked(splits < total, splits, -1), total)) - 1
    return rows, tf.range(total) - tf.gather(splits, rows)


def longest_row(splits: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(tf.concat([[0], splits[1:] - splits[:-1]], 0))


def _coordinates(positions: tf.Tensor, dims: list[Size]) -> list[tf.Tensor]:
    found = []
    for size in dims[:0:-1]:
        found.append(positions % tf.maximum(size, 1))
        positions //= tf.maximum(size, 1)
    return [positions, *found[::-1]] if dims else []


@lowers("RaggedRange")
def ranges(*operands: tf.Tensor, Tsplits: tf.DType) -> list[tf.Tensor]:
    starts, limits, steps = (tf.reshape(x, [-1]) for x in broadcast(*operands))
    steps = checked(steps, tf.reduce_all(steps != 0), b"Requires delta != 0")
    if steps.dtype.is_integer:
        lengths = -((starts - limits) // steps)
    else:
        lengths = tf.math.ceil((limits - starts) / steps)
    splits = splits_of(tf.maximum(tf.cast(lengths, tf.int32), 0))
    rows, offsets = places(splits)
    values = tf.gather(starts, rows) + tf.cast(offsets, steps.dtype) * tf.gather(steps, rows)
    return [tf.cast(splits, Tsplits), tf.stop_gradient(values)]


@lowers("RaggedGather")
def gather_rows(*operands: tf.Tensor, Tsplits: tf.DType) -> list[tf.Tensor]:
    *nested, values, indices = operands
    dims, wanted = sizes(indices), tf.reshape(tf.cast(indices, tf.int32), [-1])
    results = [tf.range(product(dims[:axis]) + 1) * dims[axis] for axis in range(1, len(dims))]
    for splits in (tf.cast(each, tf.int32) for each in nested):
        starts = tf.gather(splits, wanted)
        results.append(splits_of(tf.gather(splits, wanted + 1) - starts))
        rows, offsets = places(results[-1])
        wanted = tf.gather(starts, rows) + offsets
    # For a single index, the row itself is the result.
    return [*(tf.cast(each, Tsplits) for each in results[not dims :]), tf.gather(values, wanted)]


@lowers("RaggedTensorToSparse")
def to_sparse(*operands: tf.Tensor) -> list[tf.Tensor]:
    nested, values = [tf.cast(each, tf.int32) for each in operands[:-1]], operands[-1]
    positions, *coordinates = _coordinates(tf.range(tf.size(values)), sizes(values))
    for splits in reversed(nested):
        rows, offsets = places(splits)
        coordinates.insert(0, tf.gather(offsets, positions))
        positions = tf.gather(rows, positions)
    shape = [tf.size(nested[0]) - 1, *map(longest_row, nested), *sizes(values)[1:]]
    indices = tf.cast(tf.stack([positions, *coordinates], 1), tf.int64)
    return [indices, tf.reshape(values, [-1]), tf.cast(tf.stack(shape), tf.int64)]


@lowers("RaggedTensorToTensor")
def to_dense(
    shape: tf.Tensor,
    values: tf.Tensor,
    default: tf.Tensor,
    *partitions: tf.Tensor,
    row_partition_types: tuple[bytes, ...],
) -> tf.Tensor:
    nested, count = [], None
    for kind, given in zip(row_partition_types, partitions, strict=True):
        numbers = tf.cast(given, tf.int32)
        if kind == b"FIRST_DIM_SIZE":
            count = numbers
        else:
            nested.append(
                numbers if kind == b"ROW_SPLITS" else splits_of(counts_of(numbers, count))
            )
            count = nested[-1][-1]
    dims = [tf.size(nested[0]) - 1, *map(longest_row, nested)]
    if rank(shape):
        wanted = tf.cast(shape, tf.int32)
        dims = [tf.where(wanted[axis] < 0, size, wanted[axis]) for axis, size in enumerate(dims)]
    # What lies outside leads to one more row, which is empty, and at last to the default.
    positions = tf.minimum(tf.range(dims[0]), tf.size(nested[0]) - 1)
    for splits, width in zip(nested, dims[1:], strict=True):
        ends = tf.concat([splits[1:], splits[-1:]], 0)
        inner = column(tf.gather(splits, positions)) + tf.range(width)
        positions = tf.where(inner < column(tf.gather(ends, positions)), inner, splits[-1])
    filler = tf.broadcast_to(default, [1, *sizes(values)[1:]])
    sources = masked(positions < nested[-1][-1], positions + 1)
    return tf.gather(tf.concat([filler, values], 0), sources)


@lowers("SparseReshape")
def reshape_sparse(indices: tf.Tensor, old: tf.Tensor, new: tf.Tensor) -> list[tf.Tensor]:
    if None in (old.shape.num_elements(), new.shape.num_elements()) or 0 in (
        *old.shape,
        *new.shape,
    ):
        raise CannotLowerError("its shapes have no fixed number of axes")
    positions, *rest = columns_of(indices, old.shape[0])
    for axis, coordinate in enumerate(rest, 1):
        positions = positions * old[axis] + coordinate
    missing = tf.reduce_prod(old) // tf.maximum(tf.reduce_prod(masked(new >= 0, new, 1)), 1)
    new = tf.where(new < 0, missing, new)
    return [tf.stack(_coordinates(positions, tf.unstack(new)), 1), new]
