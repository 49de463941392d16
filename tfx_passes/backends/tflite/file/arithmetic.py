"""The ops that TFLite spells with other operands, or in a few builtins."""

import tensorflow as tf

from tfx_passes.backends.tflite.file.emitters import builtin, emits, fuses, shape_of
from tfx_passes.backends.writing.blocks import Block, Wire
from tfx_passes.backends.writing.layers import GELUS, TANH_GELUS
from tfx_passes.ir import Node
from tfx_passes.ops import traits
from tfx_passes.rewriting.patterns import Op


def _as_int32(block: Block, x: Wire) -> Wire:
    if x.constant:
        return Wire.of(x.array(), tf.int32)
    return x if x.dtype is tf.int32 else block.add("CAST", x, dtype=tf.int32, shape=x.shape)


@emits("All Any BatchToSpaceND ExpandDims Max Mean Min Prod ReverseV2 SpaceToBatchND Sum Transpose")
def _with_int32_axes(block: Block, node: Node, x: Wire, *axes: Wire) -> list[Wire]:
    if (
        node.op == "Transpose"
        and axes[0].constant
        and axes[0].numbers() == sorted(range(axes[0].shape[0]))
    ):
        return [x]
    return builtin(block, node, x, *(_as_int32(block, each) for each in axes))


@emits("Reshape")
def _reshape(block: Block, node: Node, x: Wire, shape: Wire) -> list[Wire]:
    if shape.shape.rank == 0:
        shape = block.add("RESHAPE", shape, [1], shape=[1])
    return builtin(block, node, x, _as_int32(block, shape))


@fuses(Op([*traits.RESHAPES, "Pack"], where=lambda node: node.inputs[0].constant()))
def _view(block: Block, node: Node) -> Wire | None:
    """A weight that was not folded, since others read it too. In any shape, it shares a buffer."""
    weight, shape = node.inputs[0].constant(), node.output.shape
    assert weight is not None
    is_view = shape.num_elements() == weight.size and weight.dtype is not tf.string
    return Wire.of(weight).rearranged(None, shape.as_list()) if is_view else None


@emits("Shape")
def _shape(block: Block, node: Node, x: Wire) -> list[Wire]:
    return builtin(block, node, x.integers or x)


@emits("Cast")
def _cast(block: Block, node: Node, x: Wire) -> Wire | list[Wire]:
    return x if x.dtype == node.output.dtype else builtin(block, node, x)


@emits("ConcatV2")
def _concat(block: Block, node: Node, *operands: Wire) -> Wire:
    return block.add("CONCATENATION", *operands[:-1], axis=operands[-1].numbers()[0])


@emits("GatherV2")
def _gather(block: Block, node: Node, x: Wire, positions: Wire, axis: Wire) -> Wire:
    (number,) = axis.numbers()
    return block.add("GATHER", x, positions, axis=number, batchDims=node.attrs["batch_dims"])


@emits("Size")
def size_of(block: Block, node: Node, x: Wire, dtype: tf.DType | None = None) -> Wire:
    dtype = dtype or node.output.dtype
    if x.shape.is_fully_defined():
        return Wire.of(x.shape.num_elements(), dtype)
    shape = block.add("SHAPE", x, dtype=dtype, shape=[x.shape.rank], outType=dtype)
    return block.add("REDUCE_PROD", shape, [0], shape=[], keepDims=False)


@emits(traits.FILLED_LIKE)
def _fill_like(block: Block, node: Node, x: Wire) -> Wire:
    value = Wire.of(node.op == "OnesLike", x.dtype)
    return block.add("FILL", shape_of(block, x), value, dtype=x.dtype)


@emits("IsNan")
def _is_nan(block: Block, node: Node, x: Wire) -> Wire:
    return block.add("NOT_EQUAL", x, x, dtype=tf.bool)


@emits("Reciprocal")
def _reciprocal(block: Block, node: Node, x: Wire) -> Wire:
    return block.add("DIV", Wire.of(1, x.dtype), x)


@emits("Square")
def _square(block: Block, node: Node, x: Wire) -> Wire | list[Wire]:
    return builtin(block, node, x) if x.dtype is tf.float32 else block.add("MUL", x, x)


@emits("Maximum Minimum")
def _extreme(block: Block, node: Node, x: Wire, y: Wire) -> list[Wire]:
    """LiteRT keeps a NaN only if it is in the first operand."""
    return builtin(block, node, *((y, x) if x.constant else (x, y)))


@emits("Softsign")
def _softsign(block: Block, node: Node, x: Wire) -> Wire:
    size = block.add("ABS", x, shape=x.shape)
    return block.add("DIV", x, block.add("ADD", size, Wire.of(1, x.dtype), shape=x.shape))


@emits("RFFT")
def _spectrum(block: Block, node: Node, x: Wire, length: Wire) -> Wire:
    """TFLite has only the transform of matrices, so each signal becomes one of one row."""
    given, result = x.shape.as_list(), node.output.shape.as_list()
    rows = block.add("EXPAND_DIMS", x, -2, shape=[*given[:-1], 1, given[-1]])
    spec = {"dtype": node.output.dtype, "shape": [*result[:-1], 1, result[-1]]}
    spectra = block.add("RFFT2D", rows, [1, *length.numbers()], **spec)
    return block.add("SQUEEZE", spectra, squeezeDims=[len(result) - 1])


@fuses(*TANH_GELUS)
def _approximate_gelu(block: Block, node: Node, x: Wire, **_: Wire) -> Wire:
    return block.add("GELU", x, approximate=True)


@fuses(*GELUS)
def _gelu(block: Block, node: Node, x: Wire, **_: Wire) -> Wire:
    return block.add("GELU", x, approximate=False)
