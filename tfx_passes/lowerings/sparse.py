"""Sparse tensors: their coordinates are sorted and grouped, and their values follow."""

import itertools

import tensorflow as tf

from tfx_passes.lowerings.ragged import counts_of, longest_row, places, splits_of
from tfx_passes.lowerings.segments import bincount, fill_empty_rows, reduce_by_id, sorted_segments
from tfx_passes.lowerings.table import CannotLowerError, lowers
from tfx_passes.lowerings.tensors import (
    along,
    column,
    columns_of,
    known,
    masked,
    positions_where,
    rank,
    sizes,
)

Tensors = list[tf.Tensor]


def _columns(indices: tf.Tensor) -> Tensors:
    if indices.shape[1] is None:
        raise CannotLowerError("its indices have no fixed number of coordinates")
    return columns_of(indices, indices.shape[1])


def _order(keys: Tensors) -> tf.Tensor:
    """Sorted by the first key, and then by the next. Each single sort is stable."""
    order = tf.range(tf.size(keys[0]))
    for key in reversed(keys):
        order = tf.gather(order, tf.math.top_k(-1 - tf.gather(key, order), tf.size(key)).indices)
    return order


def _groups(keys: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
    """For the distinct keys in order, an entry that has each; and for each entry, its group."""
    order = _order(keys)
    steps = tf.range(tf.size(order))
    before = tf.gather(order, tf.maximum(steps - 1, 0))
    is_first = steps == 0
    for key in keys:
        is_first |= tf.gather(key, order) != tf.gather(key, before)
    ids = reduce_by_id("Sum", tf.cumsum(tf.cast(is_first, tf.int32)) - 1, order, tf.size(order))
    return tf.gather(order, positions_where(is_first)), ids


def _taken(positions: tf.Tensor, *tensors: tf.Tensor) -> Tensors:
    return [tf.gather(tensor, positions) for tensor in tensors]


@lowers("SparseReorder")
def reorder(indices: tf.Tensor, values: tf.Tensor, _: object = None) -> Tensors:
    return _taken(_order(_columns(indices)), indices, values)


@lowers("SparseTensorDenseMatMul")
def times_dense(
    indices: tf.Tensor,
    values: tf.Tensor,
    shape: tf.Tensor,
    dense: tf.Tensor,
    adjoint_a: bool,
    adjoint_b: bool,
) -> tf.Tensor:
    rows, inner = indices[:, int(adjoint_a)], indices[:, int(not adjoint_a)]
    terms = column(values) * tf.gather(tf.transpose(dense) if adjoint_b else dense, inner)
    return reduce_by_id("Sum", terms, rows, shape[int(adjoint_a)])


@lowers("SparseTensorDenseAdd")
def plus_dense(indices: tf.Tensor, values: tf.Tensor, _: object, dense: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_add(dense, indices, values)


@lowers("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def with_dense(
    indices: tf.Tensor, values: tf.Tensor, _: object, dense: tf.Tensor, op: str
) -> tf.Tensor:
    if rank(dense):
        last = tf.shape(dense, tf.int64) - 1
        dense = tf.gather_nd(dense, masked(last > 0, indices[:, -rank(dense) :]))
    return getattr(tf.raw_ops, op.removeprefix("SparseDenseCwise"))(x=values, y=dense)


def _side_by_side(a: tf.Tensor, x: tf.Tensor, b: tf.Tensor, y: tf.Tensor) -> Tensors:
    """The coordinates that either tensor has, the values of each there, and how many have it."""
    both = tf.concat([a, b], 0)
    firsts, ids = _groups(_columns(both))
    count, own = tf.size(firsts), sizes(x)[0]
    sides = [reduce_by_id("Sum", *side, count) for side in ((x, ids[:own]), (y, ids[own:]))]
    return [tf.gather(both, firsts), *sides, counts_of(ids, count)]


@lowers("SparseAdd")
def add(*operands: tf.Tensor) -> Tensors:
    a, x, shape, b, y, _, threshold = operands
    indices, x, y, counts = _side_by_side(a, x, b, y)
    is_kept = (counts < 2) | (tf.abs(x + y) >= threshold)
    return [*_taken(positions_where(is_kept), indices, x + y), shape]


@lowers("SparseSparseMaximum", "SparseSparseMinimum")
def extreme(*operands: tf.Tensor, op: str) -> Tensors:
    a, x, _, b, y, _ = operands
    indices, x, y, _ = _side_by_side(a, x, b, y)
    return [indices, (tf.maximum if op.endswith("Maximum") else tf.minimum)(x, y)]


def _looked_up(wanted: tf.Tensor, indices: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    firsts, ids = _groups(_columns(tf.concat([wanted, indices], 0)))
    count = sizes(wanted)[0]
    return tf.gather(reduce_by_id("Sum", values, ids[count:], tf.size(firsts)), ids[:count])


@lowers("SparseAddGrad")
def add_grad(dy: tf.Tensor, a: tf.Tensor, b: tf.Tensor, total: tf.Tensor) -> Tensors:
    return [_looked_up(indices, total, dy) for indices in (a, b)]


@lowers("SparseSliceGrad")
def slice_grad(dy: tf.Tensor, indices: tf.Tensor, start: tf.Tensor, taken: tf.Tensor) -> tf.Tensor:
    return _looked_up(indices, taken + start, dy)


@lowers(*(f"SparseReduce{kind}{tail}" for kind in ("Sum", "Max") for tail in ("", "Sparse")))
def reduce(
    indices: tf.Tensor,
    values: tf.Tensor,
    shape: tf.Tensor,
    axes: tf.Tensor,
    op: str,
    keep_dims: bool,
) -> Tensors | tf.Tensor:
    count = len(_columns(indices))
    reduced = {axis % count for axis in tf.nest.flatten(known(axes, "axis"))}
    if op.endswith("Sparse") and len(reduced) == count and not keep_dims:
        raise CannotLowerError("its result is a sparse scalar; ask for a dense one")
    is_kept = tf.constant([axis not in reduced for axis in range(count)])
    indices, shape = masked(is_kept, indices), masked(is_kept, shape, 1)
    firsts, ids = _groups(_columns(indices))
    indices = tf.gather(indices, firsts)
    values = sorted_segments(values, ids, tf.size(firsts), op=op)
    left = tf.constant(
        [axis for axis in range(count) if keep_dims or axis not in reduced], tf.int32
    )
    if op.endswith("Sparse"):
        return [tf.gather(indices, left, axis=1), values, tf.gather(shape, left)]
    return tf.reshape(tf.scatter_nd(indices, values, shape), tf.gather(shape, left))


@lowers("SparseSoftmax")
def softmax(indices: tf.Tensor, values: tf.Tensor, _: object) -> tf.Tensor:
    indices, values = reorder(indices, values)
    firsts, ids = _groups(_columns(indices)[:-1])
    powers = tf.exp(values - tf.gather(reduce_by_id("Max", values, ids, tf.size(firsts)), ids))
    return powers / tf.gather(reduce_by_id("Sum", powers, ids, tf.size(firsts)), ids)


@lowers("SparseConcat")
def concat(*operands: tf.Tensor, N: int, concat_dim: int) -> Tensors:
    indices, values, shapes = operands[:N], operands[N : 2 * N], operands[2 * N :]
    count = len(_columns(indices[0]))
    is_joined = tf.range(count) == concat_dim % count
    ends = list(itertools.accumulate(masked(is_joined, shape) for shape in shapes))
    moved = [indices[0], *map(tf.add, indices[1:], ends)]
    shape = tf.where(is_joined, ends[-1], shapes[0])
    return [*reorder(tf.concat(moved, 0), tf.concat(values, 0)), shape]


@lowers("SparseSlice")
def slice_of(
    indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor, start: tf.Tensor, size: tf.Tensor
) -> Tensors:
    moved = indices - start
    kept = positions_where(tf.reduce_all((moved >= 0) & (moved < size), 1))
    return [*_taken(kept, moved, values), tf.maximum(tf.minimum(size, shape - start), 0)]


@lowers("SparseSplit")
def split(
    axis: tf.Tensor, indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor, num_split: int
) -> Tensors:
    """The first parts get one more of what cannot be shared out."""
    count = len(_columns(indices))
    is_split, start, parts = tf.range(count) == known(axis, "axis") % count, shape * 0, []
    for number in range(num_split):
        size = tf.where(is_split, (shape + (num_split - 1 - number)) // num_split, shape)
        parts.append(slice_of(indices, values, shape, start, size))
        start += masked(is_split, size)
    return [part[slot] for slot in range(3) for part in parts]


@lowers("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad")
def fill_empty_rows_grad(moved_to: tf.Tensor, dy: tf.Tensor) -> Tensors:
    is_filler = counts_of(tf.cast(moved_to, tf.int32), tf.size(dy)) == 0
    return [tf.gather(dy, moved_to), tf.reduce_sum(masked(is_filler, dy))]


@lowers("RaggedFillEmptyRows")
def fill_ragged_rows(
    rows: tf.Tensor, values: tf.Tensor, count: tf.Tensor, default: tf.Tensor
) -> Tensors:
    indices, *rest = fill_empty_rows(column(rows), values, tf.reshape(count, [1]), default)
    return [indices[:, 0], *rest]


@lowers(
    *(f"SparseSegment{kind}Grad{tail}" for kind in ("Sum", "Mean", "SqrtN") for tail in ("", "V2"))
)
def segments_grad(
    dy: tf.Tensor, indices: tf.Tensor, ids: tf.Tensor, count: tf.Tensor, op: str
) -> Tensors | tf.Tensor:
    if "Sum" not in op:
        members = tf.cast(tf.maximum(counts_of(tf.cast(ids, tf.int32), sizes(dy)[0]), 1), dy.dtype)
        dy /= along(members if "Mean" in op else tf.sqrt(members), 0, dy)
    if not op.endswith("V2"):
        return reduce_by_id("Sum", tf.gather(dy, ids), indices, count)
    firsts, groups = _groups([indices])
    sums = reduce_by_id("Sum", tf.gather(dy, ids), groups, tf.size(firsts))
    return [sums, tf.gather(indices, firsts)]


def _counted_by_row(
    rows: tf.Tensor, batch: tf.Tensor, ids: tf.Tensor, size: tf.Tensor, *options: tf.Tensor
) -> tf.Tensor:
    rows, batch, ids, size = (tf.cast(x, tf.int32) for x in (rows, batch, ids, size))
    bins = tf.where(ids < size, rows * size + ids, batch * size)
    weights, is_binary = options
    return tf.reshape(bincount(bins, batch * size, weights, "Bincount", is_binary), [batch, size])


@lowers("SparseBincount")
def count_sparse(*operands: tf.Tensor, binary_output: bool) -> tf.Tensor:
    indices, ids, shape, size, weights = operands
    if len(_columns(indices)) == 1:
        return bincount(ids, size, weights, "Bincount", binary_output)
    return _counted_by_row(indices[:, 0], shape[0], ids, size, weights, binary_output)


@lowers("RaggedBincount")
def count_ragged(splits: tf.Tensor, *operands: tf.Tensor, binary_output: bool) -> tf.Tensor:
    rows, _ = places(tf.cast(splits, tf.int32))
    return _counted_by_row(rows, tf.size(splits) - 1, *operands, binary_output)


@lowers("SparseCountSparseOutput")
def count_into_sparse(
    indices: tf.Tensor,
    ids: tf.Tensor,
    shape: tf.Tensor,
    weights: tf.Tensor,
    minlength: int,
    maxlength: int,
    binary_output: bool,
) -> Tensors:
    ids, weights = tf.cast(ids, tf.int64), tf.concat([weights, tf.ones_like(ids, weights.dtype)], 0)
    if maxlength >= 0:
        indices, ids, weights = _taken(positions_where(ids < maxlength), indices, ids, weights)
    keys = _members(indices, ids)
    firsts, groups = _groups(keys)
    counts = reduce_by_id("Sum", weights[: tf.size(ids)], groups, tf.size(firsts))
    width = (
        maxlength if maxlength >= 0 else tf.reduce_max(tf.concat([ids + 1, [max(minlength, 1)]], 0))
    )
    shape = tf.concat([shape[:-1], [width]], 0)
    return [
        tf.gather(tf.stack(keys, 1), firsts),
        tf.ones_like(counts) if binary_output else counts,
        shape,
    ]


def _as_sparse(dense: tf.Tensor) -> Tensors:
    everywhere = tf.where(tf.ones(sizes(dense), tf.bool))
    return [everywhere, tf.reshape(dense, [-1]), tf.shape(dense, tf.int64)]


def _members(indices: tf.Tensor, values: tf.Tensor) -> Tensors:
    """The last coordinate means nothing in a set, so the value takes its place."""
    return [*_columns(indices)[:-1], tf.cast(values, tf.int64)]


@lowers("SetSize", applies=lambda node: node.inputs[1].dtype.is_integer)
def set_size(indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    firsts, _ = _groups(_members(indices, values))
    return tf.scatter_nd(tf.gather(indices, firsts)[:, :-1], tf.ones_like(firsts), shape[:-1])


@lowers(
    "DenseToDenseSetOperation",
    "DenseToSparseSetOperation",
    "SparseToSparseSetOperation",
    applies=lambda node: node.attrs["T"].is_integer,
)
def set_operation(*operands: tf.Tensor, op: str, set_operation: bytes) -> Tensors:
    a, x, shape = _as_sparse(operands[0]) if op.startswith("Dense") else operands[:3]
    b, y, _ = _as_sparse(operands[-1]) if "ToDense" in op else operands[-3:]
    indices, values = tf.concat([a, b], 0), tf.concat([x, y], 0)
    firsts, ids = _groups(_members(indices, values))
    in_a, in_b = (counts_of(own, tf.size(firsts)) > 0 for own in tf.split(ids, [tf.size(x), -1]))
    is_kept = {
        b"a-b": ~in_b, b"b-a": ~in_a, b"intersection": in_a & in_b, b"union": in_a | in_b
    }[set_operation]  # fmt: skip
    indices, values = _taken(tf.gather(firsts, positions_where(is_kept)), indices, values)
    owners, ids = _groups(_columns(indices)[:-1])
    splits = splits_of(counts_of(ids, tf.size(owners)))
    offsets, width = (tf.cast(n, tf.int64) for n in (places(splits)[1], longest_row(splits)))
    indices = tf.concat([indices[:, :-1], column(offsets)], 1)
    return [indices, values, tf.concat([shape[:-1], [width]], 0)]
