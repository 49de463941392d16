"""Ops that choose, move or cut out entries."""

import itertools

import tensorflow as tf

from tfx_passes.ir import Tensor
from tfx_passes.lowerings.table import CannotLowerError, is_real, lowers
from tfx_passes.lowerings.tensors import (
    along,
    backward,
    clip,
    column,
    is_float,
    known,
    positions_where,
    rank,
    sizes,
)


@lowers("OneHot")
def one_hot(
    ids: tf.Tensor, depth: tf.Tensor, on: tf.Tensor, off: tf.Tensor, axis: int
) -> tf.Tensor:
    wide = tf.expand_dims(tf.cast(ids, tf.int64), axis)
    classes = tf.cast(tf.range(depth), tf.int64)
    is_on = wide == (classes if axis == -1 else along(classes, axis, wide))
    return tf.gather(tf.stack([off, on]), tf.cast(is_on, tf.int32))


@lowers("Roll")
def roll(x: tf.Tensor, shifts: tf.Tensor, axes: tf.Tensor) -> tf.Tensor:
    shifts = tf.reshape(tf.cast(shifts, tf.int32), [-1])
    for number, axis in enumerate(tf.nest.flatten(known(axes, "axis"))):
        length = sizes(x)[axis]
        sources = (tf.range(length) - shifts[number]) % tf.maximum(length, 1)
        x = tf.gather(x, sources, axis=axis % rank(x))
    return x


@lowers("ReverseV2", applies=lambda n: is_real(n) and (n.inputs[1].shape.num_elements() or 0) > 1)
def reverse_one_by_one(x: tf.Tensor, axes: tf.Tensor) -> tf.Tensor:
    for number in range(axes.shape[0]):
        x = tf.reverse(x, axes[number : number + 1])
    return x


def _parts(x: tf.Tensor, axis: int, lengths: list[tf.Tensor]) -> list[tf.Tensor]:
    edges, whole = list(itertools.accumulate([0, *lengths])), [slice(None)] * (axis % rank(x))
    return [x[(*whole, slice(start, stop))] for start, stop in itertools.pairwise(edges)]


@lowers("Split")
def split(axis: tf.Tensor, x: tf.Tensor, num_split: int) -> list[tf.Tensor]:
    axis = known(axis, "axis")
    return _parts(x, axis, [sizes(x)[axis] // num_split] * num_split)


@lowers("SplitV")
def split_unevenly(x: tf.Tensor, lengths: tf.Tensor, axis: tf.Tensor) -> list[tf.Tensor]:
    axis, lengths = known(axis, "axis"), tf.cast(lengths, tf.int32)
    rest = sizes(x)[axis] - tf.reduce_sum(lengths) - 1
    return _parts(x, axis, tf.unstack(tf.where(lengths < 0, rest, lengths)))


@lowers("Unpack")
def unpack(x: tf.Tensor, num: int, axis: int) -> list[tf.Tensor]:
    return [tf.gather(x, index, axis=axis % rank(x)) for index in range(num)]


@lowers("DynamicPartition")
def partition(x: tf.Tensor, ids: tf.Tensor, num_partitions: int) -> list[tf.Tensor]:
    rows, ids = tf.reshape(x, [tf.size(ids), *sizes(x)[rank(ids) :]]), tf.reshape(ids, [-1])
    return [tf.gather(rows, positions_where(ids == n)) for n in range(num_partitions)]


@lowers("BroadcastArgs")
def broadcast_shape(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    length = tf.maximum(tf.size(a), tf.size(b))
    a, b = (tf.concat([tf.ones([length - tf.size(s)], s.dtype), s], 0) for s in (a, b))
    return tf.where(a == 1, b, a)


@lowers("XlaDynamicSlice")
def dynamic_slice(x: tf.Tensor, start: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    size = tf.cast(size, tf.int32)
    return tf.slice(x, clip(tf.cast(start, tf.int32), 0, tf.shape(x) - size), size)


@lowers("XlaDynamicUpdateSlice")
def update_slice(x: tf.Tensor, update: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    room = tf.shape(x) - tf.shape(update)
    before = clip(tf.cast(start, tf.int32), 0, room)
    padding = tf.stack([before, room - before], 1)
    is_new = tf.pad(tf.ones(tf.shape(update), tf.int32), padding) > 0
    return tf.where(is_new, tf.pad(update, padding), x)


@lowers("Concat", applies=lambda node: True)
def concat(axis: tf.Tensor, *pieces: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.ConcatV2(values=pieces, axis=axis)


@lowers("ConjugateTranspose", applies=lambda node: True)
def conjugate_transpose(x: tf.Tensor, order: tf.Tensor) -> tf.Tensor:
    transposed = tf.transpose(x, order)
    return tf.math.conj(transposed) if x.dtype.is_complex else transposed


@lowers(
    "ZerosLike", "OnesLike", applies=lambda node: is_real(node) and node.output.dtype.is_numeric
)
def filled_like(x: tf.Tensor, op: str) -> tf.Tensor:
    return tf.fill(tf.shape(x), tf.constant(int(op == "OnesLike"), x.dtype))


@lowers("Fill", applies=lambda node: node.output.dtype is tf.string)
def fill_by_gather(shape: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(value, [1]), tf.fill(shape, 0))


@lowers("SpaceToBatchND")
def space_to_batch(x: tf.Tensor, block: tf.Tensor, margins: tf.Tensor) -> tf.Tensor:
    block = known(block, "block shape")
    rest = tf.zeros([rank(x) - len(block) - 1, 2], margins.dtype)
    x = tf.pad(x, tf.concat([tf.zeros([1, 2], margins.dtype), margins, rest], 0))
    for axis, size in reversed(list(enumerate(block, 1))):
        starts = range(size)
        pieces = [x[(*[slice(None)] * axis, slice(start, None, size))] for start in starts]
        x = tf.concat(pieces, 0)
    return x


@lowers("BatchToSpaceND")
def batch_to_space(x: tf.Tensor, block: tf.Tensor, margins: tf.Tensor) -> tf.Tensor:
    margins = tf.cast(margins, tf.int32)
    for axis, size in enumerate(known(block, "block shape"), 1):
        length = sizes(x)[axis]
        joined = tf.concat(tf.split(x, size), axis)
        positions = tf.range(margins[axis - 1, 0], length * size - margins[axis - 1, 1])
        x = tf.gather(joined, positions % size * length + positions // size, axis=axis)
    return x


@lowers("SpaceToBatch")
def squares_to_batch(x: tf.Tensor, margins: tf.Tensor, block_size: int) -> tf.Tensor:
    return tf.space_to_batch(x, [block_size] * 2, margins)


@lowers("BatchToSpace")
def batch_to_squares(x: tf.Tensor, margins: tf.Tensor, block_size: int) -> tf.Tensor:
    return tf.batch_to_space(x, [block_size] * 2, margins)


@lowers("Empty", applies=lambda node: node.output.dtype.is_numeric)
def zeros(shape: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.fill(shape, tf.zeros([], dtype))


@lowers("MirrorPad")
def mirror(x: tf.Tensor, margins: tf.Tensor, mode: bytes) -> tf.Tensor:
    repeats_edge = int(mode == b"SYMMETRIC")
    for axis, (before, after) in enumerate(known(margins, "padding")):
        if before or after:
            length = sizes(x)[axis]
            at = tf.range(-before, length + after)
            at = tf.where(at < 0, -at - repeats_edge, at)
            x = tf.gather(
                x, tf.where(at < length, at, 2 * length - 2 + repeats_edge - at), axis=axis
            )
    return x


@lowers("MirrorPadGrad", applies=is_float)
def mirror_grad(dy: tf.Tensor, margins: tf.Tensor, mode: bytes) -> tf.Tensor:
    pairs = zip(sizes(dy), known(margins, "padding"), strict=True)
    blank = tf.zeros([size - sum(pair) for size, pair in pairs], dy.dtype)
    return backward(lambda x: mirror(x, margins, mode), blank, dy)


@lowers("Reverse")
def reverse_by_flags(x: tf.Tensor, _: tf.Tensor, constants: list[Tensor | None]) -> tf.Tensor:
    if (wanted := constants[1]) is None:
        raise CannotLowerError("its axes are known only at run time; make them a constant")
    return tf.reverse(x, tf.constant(wanted.numpy().nonzero()[0], tf.int32))


@lowers("LinSpace")
def evenly_spaced(start: tf.Tensor, stop: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    steps, last = (tf.cast(n, start.dtype) for n in (tf.range(count), tf.maximum(count - 1, 1)))
    return tf.where(steps == last, stop, start + steps * ((stop - start) / last))


@lowers("ListDiff")
def without(x: tf.Tensor, y: tf.Tensor, out_idx: tf.DType) -> list[tf.Tensor]:
    kept = positions_where(tf.reduce_all(column(x) != y, 1))
    return [tf.gather(x, kept), tf.cast(kept, out_idx)]


@lowers("UnravelIndex")
def coordinates(positions: tf.Tensor, dims: tf.Tensor) -> tf.Tensor:
    steps = tf.math.cumprod(dims, exclusive=True, reverse=True)
    if rank(positions):
        steps, dims = column(steps), column(dims)
    return positions // steps % dims


@lowers("ReverseSequence")
def reverse_rows(x: tf.Tensor, lengths: tf.Tensor, seq_dim: int, batch_dim: int) -> tf.Tensor:
    order = [
        batch_dim,
        seq_dim,
        *(axis for axis in range(rank(x)) if axis not in (batch_dim, seq_dim)),
    ]
    steps, ends = tf.range(sizes(x)[seq_dim]), tf.expand_dims(tf.cast(lengths, tf.int32), 1)
    sources = tf.where(steps < ends, ends - 1 - steps, steps)
    moved = tf.gather(tf.transpose(x, order), sources, axis=1, batch_dims=1)
    return tf.transpose(moved, [order.index(axis) for axis in range(rank(x))])
