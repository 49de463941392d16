"""Collecting a loop's elements in small tiles, which outer loops join.

    while c: rows[i] = x    ->    while c: { 8 times, while c: { k times, while c: tile[j] = x } }

Each level copies only what it has collected itself, so the whole result is copied once for
every 8k elements instead of once for each.
"""

import math
from collections.abc import Sequence

import tensorflow as tf

from controlflow.tensor_lists.buffer import write_row
from controlflow.tensor_lists.layout import Consumer
from controlflow.tensor_lists.streams import Stream, row_bytes
from tfx_passes.ir import Builder, Loop, Value
from tfx_passes.ir.loop_edits import prepend_counter, repeat_until_done, set_result
from tfx_passes.lowerings.padding import zeros
from tfx_passes.rules import splice

_TILE_BYTES = 64 * 1024
_TILE_ROWS = (8, 32)
# How many pieces each further loop joins. For wide rows, one more loop costs less than it saves.
_LEVELS, _WIDE_LEVELS = (8,), (4, 8)
_WIDE_BYTES = 4096


def collect_in_tiles(loop: Loop, streams: Sequence[Stream], consumer: Consumer) -> None:
    widest = max(map(_row_bytes, streams))
    tile_rows = min(max(_TILE_BYTES // max(widest, 1), _TILE_ROWS[0]), _TILE_ROWS[1])
    outside = Builder(loop.node.function, loop.node.name)
    prepend_counter(loop, tile_rows)
    slots, restarted = [], [0, 1]
    dims: list[Value | None] = []
    for stream in streams:
        element = stream.element.output
        if stream.dims:
            dims.append(stream.dims.output)
            slots.append(_add_tile(loop, stream, tile_rows, consumer))
        else:
            dims.append(_add_last_shape(loop, stream) if stream.count else None)
            slots.append(_add_concatenation(loop, element))
            restarted.append(slots[-1])
    loop, inner = repeat_until_done(loop, restarted)

    known = (stream for stream in streams if stream.shape.is_fully_defined())
    is_wide = any(_row_bytes(stream) >= _WIDE_BYTES for stream in known)
    for count in _WIDE_LEVELS if is_wide else _LEVELS:
        pieces = [inner.node.outputs[slot] for slot in slots]
        prepend_counter(loop, count)
        slots = [_add_concatenation(loop, piece) for piece in pieces]
        loop, inner = repeat_until_done(loop, [0, 1, *slots])

    pieces = [inner.node.outputs[slot] for slot in slots]
    prepend_counter(loop)
    for stream, piece, shape in zip(streams, pieces, dims, strict=True):
        flat = loop.node.outputs[_add_concatenation(loop, piece)]
        if stream.count:
            rows = splice(outside, _unflatten, flat, stream.count.output, shape, stream.shape)
        else:
            rows = outside.op("Reshape", flat, outside.constant([-1, *stream.shape[1:]]))
        stream.finish(rows)


def _row_bytes(stream: Stream) -> int:
    return row_bytes(stream.shape, stream.element.output.dtype)


def _add_tile(loop: Loop, stream: Stream, tile_rows: int, consumer: Consumer) -> int:
    """A buffer that each run of the loop fills from the start; only the last leaves old rows."""
    assert stream.dims is not None
    element = stream.element.output
    outside = Builder(loop.node.function, loop.node.name)
    tile = splice(outside, _blank_tile, tile_rows, stream.dims.output, stream.shape, element.dtype)
    slot = loop.add_carry(tile, tile.shape)
    operands = loop.body.params[slot], loop.body.params[0], element
    written = splice(
        Builder(loop.body, "tile"), write_row, consumer.writer(element.dtype), *operands
    )
    written.shape = tile.shape
    set_result(loop, slot, written)
    return slot


def _add_last_shape(loop: Loop, stream: Stream) -> Value:
    initial = Builder(loop.node.function).constant([dim or 0 for dim in stream.shape], tf.int32)
    slot = loop.add_carry(initial, initial.shape)
    set_result(loop, slot, Builder(loop.body, "tile").op("Shape", stream.element.output))
    return loop.node.outputs[slot]


def _add_concatenation(loop: Loop, piece: Value) -> int:
    """A vector to which each iteration appends all of ``piece``."""
    slot = loop.add_carry(
        Builder(loop.node.function).constant([], piece.dtype), tf.TensorShape([None])
    )
    set_result(
        loop, slot, splice(Builder(loop.body, "tile"), _append, loop.body.params[slot], piece)
    )
    return slot


def _entries(dims: tf.Tensor, shape: tf.TensorShape) -> list[tf.Tensor | int]:
    return [dims[axis] if dim is None else dim for axis, dim in enumerate(shape)]


def _blank_tile(rows: int, dims: tf.Tensor, shape: tf.TensorShape, dtype: tf.DType) -> tf.Tensor:
    return zeros([rows, *_entries(dims, shape)], dtype)


def _append(flat: tf.Tensor, piece: tf.Tensor) -> tf.Tensor:
    return tf.concat([flat, piece if piece.shape.rank == 1 else tf.reshape(piece, [-1])], 0)


def _unflatten(
    flat: tf.Tensor, count: tf.Tensor, dims: tf.Tensor, shape: tf.TensorShape
) -> tf.Tensor:
    entries = _entries(dims, shape)
    return tf.reshape(flat[: count * math.prod(entries)], [count, *entries])
