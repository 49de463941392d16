"""Ops that choose, move or make entries."""

import math

import numpy as np
import tensorflow as tf

from tests.search.recipes import recipe


@recipe("Reshape")
def reshape(d):
    shape = d.shape()
    new = d.sample(shape, len(shape))
    if len(new) > 1 and d.chance():
        new[:2] = [new[0] * new[1]]
    if new and d.chance() and all(new):
        new[d.randrange(len(new))] = -1
    return [d.values(shape), new + [1] * d.chance(0.2)]


@recipe("Transpose ConjugateTranspose")
def transpose(d):
    shape = d.shape()
    return [d.values(shape), d.sample(range(len(shape)), len(shape))]


@recipe("ExpandDims")
def expand(d):
    shape = d.shape()
    return [d.values(shape), d.axis(shape, 1)]


@recipe("Squeeze")
def squeeze(d):
    shape = d.shape(1)
    axes = d.axes(shape)
    for axis in axes:
        shape[axis] = 1
    d.set(squeeze_dims=axes if d.chance(0.8) else [])
    return [d.values(shape)]


@recipe("ConcatV2 Concat")
def concat(d):
    shape = d.shape(1)
    axis, parts = d.axis(shape), []
    for _ in range(d.randint(2, 4)):
        shape[axis] = d.randint(0 if d.is_empty else 1, 3)
        parts.append(d.values(shape))
    return [parts, axis] if d.op == "ConcatV2" else [axis, parts]


@recipe("ConcatOffset")
def concat_offsets(d):
    shape = d.sizes(d.rank(1, 4))
    axis = d.randrange(len(shape))
    return [axis, [[*shape[:axis], size, *shape[axis + 1 :]] for size in d.sizes(3)]]


@recipe("Pack")
def pack(d):
    shape = d.shape()
    d.set(axis=d.axis(shape, 1))
    return [[d.values(shape) for _ in range(d.randint(1, 3))]]


@recipe("Unpack")
def unpack(d):
    shape = d.shape(1)
    axis = d.axis(shape)
    shape[axis] = d.randint(1, 3)
    d.set(axis=axis, num=shape[axis])
    return [d.values(shape)]


@recipe("Split")
def split(d):
    shape, count = d.shape(1), d.randint(1, 3)
    axis = d.axis(shape)
    shape[axis] *= count
    d.set(num_split=count)
    return [axis, d.values(shape)]


@recipe("SplitV")
def split_unevenly(d):
    shape = d.shape(1)
    axis, lengths = d.axis(shape), [d.randint(not d.is_empty, 3) for _ in range(d.randint(1, 3))]
    shape[axis] = sum(lengths)
    if d.chance(0.3):
        lengths[d.randrange(len(lengths))] = -1
    d.set(num_split=len(lengths))
    return [d.values(shape), lengths, axis]


@recipe("Slice")
def cut(d):
    shape = d.shape(1)
    begin = [d.randint(0, max(size - 1, 0)) for size in shape]
    rests = [size - start for size, start in zip(shape, begin, strict=True)]
    return [d.values(shape), begin, [d.choice([-1, d.randint(min(n, 1), n)]) for n in rests]]


def _subscript(d, shape):
    """Set the masks; give begin, end and strides, and the shape of the slice."""
    entries = []
    for size in shape:
        step = d.choice([1, 1, 1, 1, 2, 3, -1, -2])
        low = d.choice([None, 0, d.randrange(max(size, 1)), -d.randint(1, size + 2)])
        high = d.choice([None, None, size, size + 3, -1 if size > 1 else None])
        whole = slice(low, high, step) if step > 0 else slice(high, low or None, step)
        whole = whole if d.is_empty or len(range(size)[whole]) else slice(None, None, step)
        entries.append(d.randrange(-size, size) if size and d.chance(0.2) else whole)
    start = d.randint(0, len(entries))
    if d.chance(0.3):
        entries[start : d.randint(start, len(entries))] = [...]
    elif d.chance(0.4):
        del entries[max(start, 1) :]
    for _ in range(d.choice([0, 0, 0, 1, 2]) if entries else 1):
        entries.insert(d.randint(0, len(entries)), None)

    def mask(test):
        return sum(1 << position for position, entry in enumerate(entries) if test(entry))

    d.set(
        begin_mask=mask(lambda e: isinstance(e, slice) and e.start is None),
        end_mask=mask(lambda e: isinstance(e, slice) and e.stop is None),
        ellipsis_mask=mask(lambda e: e is ...),
        new_axis_mask=mask(lambda e: e is None),
        shrink_axis_mask=mask(lambda e: isinstance(e, int)),
    )
    limits = [_limits(entry) for entry in entries]
    return list(map(list, zip(*limits, strict=True))), np.empty(shape)[tuple(entries)].shape


def _limits(entry):
    if isinstance(entry, slice):
        return entry.start or 0, entry.stop or 0, entry.step
    return (entry, entry + 1, 1) if isinstance(entry, int) else (0, 0, 1)


@recipe("StridedSlice")
def strided(d):
    shape = d.shape()
    return [d.values(shape), *_subscript(d, shape)[0]]


@recipe("StridedSliceGrad TensorStridedSliceUpdate")
def strided_update(d):
    shape = d.shape(1)
    limits, part = _subscript(d, shape)
    return [shape if d.op.endswith("Grad") else d.values(shape), *limits, d.values(part)]


@recipe("Tile")
def tile(d):
    shape = d.shape()
    return [d.values(shape), [d.choice([1, 1, 2, 3 if len(shape) < 5 else 1]) for _ in shape]]


@recipe("BroadcastTo")
def broadcast(d):
    first, second = d.broadcasting(2)
    return [d.values(first), list(np.broadcast_shapes(first, second))]


@recipe("BroadcastArgs BroadcastGradientArgs")
def broadcast_shapes(d):
    return [np.array(shape, int) for shape in d.broadcasting(2, 4)]


@recipe("Fill")
def fill(d):
    return [d.shape(), d.values([])]


@recipe("Empty")
def blank(d):
    d.set(init=True)
    return [np.array(d.shape(), int)]


@recipe("Range")
def steps(d):
    if d.T.is_floating:
        step, start = d.choice([0.1, 0.25, 1.0, -0.3, 0.7, 0.01]), d.choice([0.0, 0.0, 1.0, -0.7])
        limits = [start, round(start + step * d.choice([1, 3, 3, 7, 30, 4.5]), 6), step]
    else:
        step = d.choice([1, 1, 2, 3, 1 if d.T.is_unsigned else -2])
        start = d.choice([0, 0, 20, min(2**24 + 1, d.T.max // 2), min(2**53 + 1, d.T.max // 2)])
        limits = [start, start + d.randint(not d.is_empty, 9) * (1 if step > 0 else -1), step]
    return [np.array(limit) if d.chance() else limit for limit in limits]


@recipe("LinSpace")
def spaced(d):
    return [d.plain([]), d.plain([]), d.randint(1, 6)]


@recipe("Pad PadV2")
def pad(d):
    shape = d.shape(1, 6)
    pads = [[d.choice([0, 0, 1, 2]) for _ in range(2)] for _ in shape]
    return [d.values(shape), pads, *[d.values([])] * (d.op == "PadV2")]


@recipe("MirrorPad MirrorPadGrad")
def mirror(d):
    shape, edge = d.shape(1, 5), d.attrs["mode"] == "REFLECT"
    pads = [[d.randint(0, min(max(size - edge, 0), 3)) for _ in range(2)] for size in shape]
    if d.op == "MirrorPad":
        return [d.values(shape), pads]
    return [d.terms([size + sum(pair) for size, pair in zip(shape, pads, strict=True)]), pads]


@recipe("ReverseV2")
def reverse(d):
    shape = d.shape(1)
    return [d.values(shape), d.axes(shape)]


@recipe("Reverse")
def reverse_by_flags(d):
    shape = d.shape(1)
    return [d.values(shape), [d.chance() for _ in shape]]


@recipe("ReverseSequence")
def reverse_rows(d):
    shape = d.shape(2, 5)
    batch, time = d.sample(range(len(shape)), 2)
    d.set(batch_dim=batch, seq_dim=time)
    return [d.values(shape), d.indices([shape[batch]], shape[time] + 1)]


@recipe("Roll")
def roll(d):
    shape = d.shape(1)
    axes = [d.axis(shape) for _ in range(d.randint(1, 3))]
    shifts = [d.randint(-7, 7) for _ in axes]
    return [d.values(shape), *((shifts, axes) if d.chance(0.7) else (shifts[0], axes[0]))]


def _outside(d, size):
    """Half of the cases index out of range in their hard feeds, which has to fail."""
    d.must_fail = not d.is_empty
    return [d.choice([-1, -1, size, -size - 1])] * d.chance(0.4)


@recipe("GatherV2")
def gather(d):
    shape = d.shape(1, 7)
    axis = d.randrange(len(shape))
    batch = d.choice([0, 0, d.randint(0, axis)])
    extent = shape[:batch] + d.sizes(d.choice([0, 1, 1, 2]))
    is_negative = 0 < batch < len(extent) and d.chance(0.3)
    d.set(batch_dims=batch - len(extent) * is_negative)
    indices = d.indices(extent, shape[axis], _outside(d, shape[axis]))
    return [d.values(shape), indices, axis - len(shape) * d.chance(0.3)]


@recipe("Gather")
def gather_rows(d):
    shape = d.shape(1, 7)
    return [d.values(shape), d.indices(d.sizes(d.randint(0, 2)), shape[0], _outside(d, shape[0]))]


def _coordinates(d, shape, checked=True):
    """Indices into the leading axes of ``shape``, and the shape of what they select."""
    depth, leading = d.randint(1, min(len(shape), 3)), d.sizes(d.choice([0, 1, 1, 1, 2]))
    if d.op != "GatherNd":
        leading = leading or [1]
    policy = d.choice(["", "", "", "", "DEFAULT", "ERROR", "IGNORE", "IGNORE"])
    d.set(bad_indices_policy=policy)
    columns = []
    for size in shape[:depth]:
        outside = [0, 0, -1, size] if policy == "IGNORE" else _outside(d, size) if checked else []
        columns.append(d.indices(leading, size, outside))
    return np.stack(columns, -1), leading + shape[depth:]


@recipe("GatherNd")
def gather_entries(d):
    shape = d.shape(1, 7)
    return [d.values(shape), _coordinates(d, shape)[0]]


@recipe("ScatterNd")
def scatter(d):
    shape = d.shape(1, 7)
    indices, part = _coordinates(d, shape)
    return [indices, d.terms(part), shape]


@recipe("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin")
def scatter_into(d):
    shape = d.shape(1, 7)
    indices, part = _coordinates(d, shape)
    values = d.values if d.op.endswith("Update") else d.terms if d.op[-1] in "db" else d.ordered
    return [values(shape), indices, values(part)]


@recipe("OneHot")
def one_hot(d):
    shape, depth = d.shape(0, 6), d.randint(1, 5)
    d.set(axis=d.randint(-1, len(shape)))
    ids = d.indices(shape, depth, [0, -1, depth, 100, -depth])
    is_plain = tf.string != d.T and d.chance()
    return [ids, depth, *((1, 0) if is_plain else (d.values([]), d.values([])))]


@recipe("SparseToDense")
def densify(d):
    shape = d.sizes(d.rank(1, 5))
    count = 0 if d.is_empty else d.randint(1, min(math.prod(shape), 5))
    may_repeat = d.is_hard and not d.attrs["validate_indices"]
    positions = d.rng.choice(math.prod(shape), count, replace=may_repeat)
    positions = np.sort(positions) if d.attrs["validate_indices"] else positions
    indices = np.stack(np.unravel_index(positions, shape), -1)
    indices = indices[:, 0] if len(shape) == 1 and d.chance() else indices
    return [indices, shape, d.values(d.choice([[count], [count], []])), d.values([])]


@recipe("DynamicPartition")
def partition(d):
    shape = d.shape(1, 6)
    d.set(num_partitions=d.randint(1, 3))
    return [d.values(shape), d.indices(shape[: d.choice([1, 1, 2])], d.attrs["num_partitions"])]


@recipe("DynamicStitch ParallelDynamicStitch")
def stitch(d):
    row, counts = d.shape(0, 4), d.sizes(d.randint(1, 3))
    order = d.sample(range(sum(counts)), sum(counts))
    if d.op == "DynamicStitch" and d.chance():  # The later piece wins.
        counts.append(1)
        order.append(0)
    indices = [part.tolist() for part in np.split(np.array(order), np.cumsum(counts)[:-1])]
    return [indices, [d.values([count, *row]) for count in counts]]


@recipe("UnravelIndex")
def unravel(d):
    shape = d.sizes(d.randint(1, 3))
    return [d.indices(d.sizes(d.randint(0, 1)), math.prod(shape)), shape]


@recipe("SpaceToDepth DepthToSpace")
def blocks(d):
    (batch, height, width, depth), size = d.shape(4, 4), d.choice([2, 2, 3])
    d.set(block_size=size, data_format=d.choice(["NHWC", "NHWC", "NCHW"]))
    if d.op == "SpaceToDepth":
        height, width = height * size, width * size
    else:
        depth *= size * size
    is_last = d.attrs["data_format"] == "NHWC"
    return [d.values([batch, height, width, depth] if is_last else [batch, depth, height, width])]


def _blocked(d, block):
    batch, *rest = d.sizes(1 + len(block) + (d.choice([1, 1, 1, 0, 2]) if "ND" in d.op else 1))
    margins = [[d.randint(0, size - 1), d.randint(0, 1)] for size in block]
    for axis, size in enumerate(block):
        rest[axis] += 1
        if d.op.startswith("Space"):
            rest[axis] = rest[axis] * size - sum(margins[axis])
    batch *= 1 if d.op.startswith("Space") else math.prod(block)
    return d.values([batch, *rest]), margins


@recipe("SpaceToBatchND BatchToSpaceND")
def batch_blocks(d):
    block = [d.choice([1, 2, 2, 3]) for _ in range(d.choice([1, 2, 2, 3]))]
    x, margins = _blocked(d, block)
    return [x, block, margins]


@recipe("SpaceToBatch BatchToSpace")
def square_batch_blocks(d):
    d.set(block_size=2)
    return list(_blocked(d, [2, 2]))
