"""The table of ONNX's spellings, and the small things that many of them need."""

import tensorflow as tf

from tfx_passes.backends.writing.blocks import Block, Emitters, Wire

EMITTERS = Emitters(tf.int64, lambda block, wire: block.add("Identity", wire))
emits, fuses = EMITTERS.emits, EMITTERS.fuses
END = 2**62  # Past the end of any axis.


def cast(block: Block, x: Wire, dtype: tf.DType) -> Wire:
    return x if x.dtype == dtype else block.add("Cast", x, dtype=dtype, to=dtype)


def indices(block: Block, x: Wire) -> Wire:
    """ONNX takes sizes, axes and most positions as int64."""
    return Wire.of(x.array(), tf.int64) if x.constant else cast(block, x, tf.int64)


def vector(block: Block, x: Wire) -> Wire:
    """Indices, of which a scalar counts as a list of one."""
    if x.constant:
        return Wire.of(x.numbers(), tf.int64)
    return indices(block, x if x.shape.rank == 1 else block.add("Reshape", x, [-1]))


def scalar(block: Block, x: Wire) -> Wire:
    return x if x.shape.rank == 0 else block.add("Reshape", x, [])


def shape_of(block: Block, x: Wire, **limits: int) -> Wire:
    return block.add("Shape", x, dtype=tf.int64, **limits)


def select(block: Block, condition: Wire, x: Wire, y: Wire) -> Wire:
    return block.add("Where", condition, x, y, dtype=x.dtype)


def compare(block: Block, op: str, x: Wire, y: Wire | float) -> Wire:
    return block.add(op, x, y if isinstance(y, Wire) else Wire.of(y, x.dtype), dtype=tf.bool)


def entry_at(block: Block, x: Wire, position: Wire, axis: int = 0) -> Wire:
    """``x`` at one position of an axis. Of a row of strings, Gather copies only the first."""
    if x.dtype is not tf.string:
        return block.add("Gather", x, position, axis=axis)
    start, end = vector(block, position), Wire.of([END], tf.int64)
    rest = block.add("Slice", x, start, end, [axis], end)
    return block.add("Squeeze", rest, [axis])
