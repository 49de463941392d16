"""The ops in ONNX that reshape, cut, join and choose entries."""

import numpy as np
import tensorflow as tf

from tfx_passes.backends.onnx.file.emitters import (
    END,
    cast,
    compare,
    emits,
    entry_at,
    fuses,
    indices,
    scalar,
    select,
    shape_of,
    vector,
)
from tfx_passes.backends.writing.blocks import Block, Wire
from tfx_passes.ir import Node
from tfx_passes.lowerings.slices import Masks
from tfx_passes.ops import traits
from tfx_passes.rewriting.patterns import Op


@emits("Shape Size")
def _measure(block: Block, node: Node, x: Wire) -> Wire:
    return cast(block, block.add(node.op, x.integers or x, dtype=tf.int64), node.output.dtype)


@emits("Reshape")
def _reshape(block: Block, node: Node, x: Wire, shape: Wire) -> Wire:
    return block.add("Reshape", x, vector(block, shape), allowzero=1)


@emits("ExpandDims")
def _add_axis(block: Block, node: Node, x: Wire, axis: Wire) -> Wire:
    return block.add("Unsqueeze", x, vector(block, axis))


@emits("Squeeze")
def _squeeze(block: Block, node: Node, x: Wire) -> Wire:
    axes = sorted({a % x.shape.rank if x.shape.rank else a for a in node.attrs["squeeze_dims"]})
    return block.add("Squeeze", x, axes) if axes else block.add("Squeeze", x)


@emits("Transpose")
def _transpose(block: Block, node: Node, x: Wire, order: Wire) -> Wire:
    axes = [axis % len(order.numbers()) for axis in order.numbers()]
    return x if axes == sorted(axes) else block.add("Transpose", x, perm=axes)


@emits("ConcatV2")
def _concat(block: Block, node: Node, *operands: Wire) -> Wire:
    return block.add("Concat", *operands[:-1], axis=operands[-1].numbers()[0])


@emits("Pack")
def _stack(block: Block, node: Node, *operands: Wire) -> Wire:
    axis = node.attrs["axis"]
    return block.add("Concat", *(block.add("Unsqueeze", x, [axis]) for x in operands), axis=axis)


@emits("Split")
def _split(block: Block, node: Node, axis: Wire, x: Wire) -> list[Wire]:
    specs, (number,) = [value.spec for value in node.outputs], axis.numbers()
    return block.add_many("Split", [x], specs, axis=number, num_outputs=len(specs))


@emits("Tile")
def _tile(block: Block, node: Node, x: Wire, counts: Wire) -> Wire:
    return x if x.shape.rank == 0 else block.add("Tile", x, indices(block, counts))


@emits("BroadcastTo")
def _broadcast(block: Block, node: Node, x: Wire, shape: Wire) -> Wire:
    return block.add("Expand", x, indices(block, shape))


@emits("Fill")
def _fill(block: Block, node: Node, shape: Wire, value: Wire) -> Wire:
    return block.add("Expand", scalar(block, value), vector(block, shape))


@emits(traits.FILLED_LIKE)
def _fill_like(block: Block, node: Node, x: Wire) -> Wire:
    value = b"" if x.dtype is tf.string else node.op == "OnesLike"
    return block.add("Expand", Wire.of(value, x.dtype), shape_of(block, x))


@emits("Pad PadV2")
def _pad(block: Block, node: Node, x: Wire, margins: Wire, value: Wire | None = None) -> Wire:
    if margins.constant:
        return block.add("Pad", x, margins.array().T.ravel().tolist(), value)
    by_side = block.add("Transpose", indices(block, margins))
    return block.add("Pad", x, block.add("Reshape", by_side, [-1]), value)


def _reversed(block: Block, x: Wire, axes: list[int]) -> Wire:
    count = len(axes)
    return block.add("Slice", x, [-1] * count, [-END] * count, axes, [-1] * count) if axes else x


@emits("ReverseV2")
def _reverse(block: Block, node: Node, x: Wire, axes: Wire) -> Wire:
    return _reversed(block, x, axes.numbers())


@emits("Slice")
def _slice(block: Block, node: Node, x: Wire, begin: Wire, size: Wire) -> Wire:
    begin, size = indices(block, begin), indices(block, size)
    if begin.constant and size.constant:
        pairs = zip(begin.numbers(), size.numbers(), strict=True)
        ends = [END if length < 0 else start + length for start, length in pairs]
        return block.add("Slice", x, begin, ends) if ends else x
    is_open, end = compare(block, "Less", size, 0), block.add("Add", begin, size)
    return block.add("Slice", x, begin, select(block, is_open, Wire.of(END, tf.int64), end))


@emits("StridedSlice")
def _strided_slice(block: Block, node: Node, x: Wire, begin: Wire, end: Wire, step: Wire) -> Wire:
    """Backwards, ONNX clamps a start that lies before the axis. So the axis is reversed first."""
    masks, steps = Masks.of(node), np.array(step.numbers(), np.int64)
    # With a rank of 0, the axes after an ellipsis count from the back.
    axes = dict(masks.axes(len(steps), 0))
    singles = [entry for entry in axes if masks.shrink_axis_mask >> entry & 1]
    ranges = [entry for entry in axes if entry not in singles]
    x = _reversed(block, x, [axes[entry] for entry in ranges if steps[entry] < 0])
    is_whole = masks.begin_mask & masks.end_mask
    ranges = [entry for entry in ranges if abs(steps[entry]) != 1 or not is_whole >> entry & 1]

    def limits(given: Wire, mask: int, default: int) -> Wire:
        is_open, is_back = (mask >> np.array(ranges) & 1) > 0, steps[ranges] < 0
        factor = np.where(is_open, 0, np.where(is_back, -1, 1))
        term = np.where(is_open, default, np.where(is_back, -1, 0))
        if given.constant or is_open.all():
            numbers = given.array()[ranges] if given.constant else 0
            return Wire.of(numbers * factor + term, tf.int64)
        chosen = indices(block, given)
        if len(ranges) < len(steps):
            chosen = block.add("Gather", chosen, ranges)
        if (factor == 1).all():
            return chosen
        return block.add("Add", block.add("Mul", chosen, factor), term)

    if ranges:
        starts, stops = limits(begin, masks.begin_mask, 0), limits(end, masks.end_mask, END)
        x = block.add("Slice", x, starts, stops, [axes[e] for e in ranges], abs(steps[ranges]))
    # In this order, no gather renumbers the axis of a later one.
    for entry in sorted(singles, key=lambda entry: -abs(axes[entry])):
        if begin.constant:
            position = Wire.of(begin.numbers()[entry], tf.int64)
        else:
            position = block.add("Gather", indices(block, begin), entry)
        x = entry_at(block, x, position, axes[entry])
    return x


@emits("GatherV2")
def _gather(block: Block, node: Node, x: Wire, positions: Wire, axis: Wire) -> Wire:
    return block.add("Gather", x, positions, axis=axis.numbers()[0])


@emits("GatherNd")
def _gather_entries(block: Block, node: Node, x: Wire, positions: Wire) -> Wire:
    return block.add("GatherND", x, indices(block, positions))


@emits("TensorScatterUpdate")
def _scatter(block: Block, node: Node, x: Wire, positions: Wire, updates: Wire) -> Wire:
    return block.add("ScatterND", x, indices(block, positions), updates)


@emits("Where")
def _positions(block: Block, node: Node, x: Wire) -> Wire:
    return block.add("Transpose", block.add("NonZero", cast(block, x, tf.bool), dtype=tf.int64))


@emits("Unique")
def _unique(block: Block, node: Node, x: Wire) -> list[Wire]:
    positions = (tf.int64, tf.TensorShape([None]))
    specs = [node.outputs[0].spec, positions, positions]
    values, _, inverse = block.add_many("Unique", [x], specs, sorted=0)
    return [values, cast(block, inverse, node.outputs[1].dtype)]


_MATCHES = Op("Equal", Op("ExpandDims", "texts", "new_axis"), Op("Const", name="keys"))


@fuses(Op("Max", Op("Mul", Op("Cast", _MATCHES), "values"), "axis"))
def _look_up(
    block: Block, node: Node, texts: Wire, keys: Wire, values: Wire, new_axis: Wire, axis: Wire
) -> Wire | None:
    """A hash table for the comparison with every key that ``inline-tables`` leaves."""
    is_search = (
        keys.dtype is tf.string
        and node.output.dtype.is_integer
        and texts.shape.rank == keys.shape.rank == node.output.shape.rank == 1
        and values.shape == keys.shape != [1]
        and all(x.constant and x.numbers() in ([1], [-1]) for x in (new_axis, axis))
    )
    if not is_search or len(set(words := keys.numbers())) < len(words):
        return None
    options = {"keys_strings": words, "values_int64s": list(range(1, len(words) + 1))}
    found = block.add("ai.onnx.ml.LabelEncoder", texts, dtype=tf.int64, default_int64=0, **options)
    choices = block.add("Concat", Wire.of([0], values.dtype), values, axis=0)
    return block.add("Max", block.add("Gather", choices, found), Wire.of(0, values.dtype))
