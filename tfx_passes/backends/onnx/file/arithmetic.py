"""Elementwise ops, reductions and products in ONNX."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tfx_passes.backends.onnx.file.emitters import (
    cast,
    compare,
    emits,
    fuses,
    indices,
    scalar,
    select,
    shape_of,
    vector,
)
from tfx_passes.backends.writing.blocks import Block, Wire
from tfx_passes.backends.writing.layers import GELUS, LAYER_NORMS
from tfx_passes.ir import Node
from tfx_passes.ops import traits

_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil Cos Cosh Div "
    "Elu Equal Erf Exp Floor Greater IsInf Less Log LogSoftmax Mul Neg Pow Reciprocal Relu Round "
    "Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Sub Tan Tanh"
)
_NAMES = {op: op for op in _SAME_NAME.split()} | {
    "AddV2": "Add", "BiasAdd": "Add", "FloorDiv": "Div", "GreaterEqual": "GreaterOrEqual",
    "Invert": "BitwiseNot", "IsNan": "IsNaN", "LessEqual": "LessOrEqual", "LogicalAnd": "And",
    "LogicalNot": "Not", "LogicalOr": "Or", "Maximum": "Max", "Minimum": "Min", "RealDiv": "Div",
    "Rint": "Round", "SelectV2": "Where", "TruncateDiv": "Div",
}  # fmt: skip


@emits(_NAMES)
def _same(block: Block, node: Node, *operands: Wire) -> Wire:
    return block.add(_NAMES[node.op], *operands, dtype=node.output.dtype)


@emits("AsString Cast StringToNumber")
def _cast(block: Block, node: Node, x: Wire) -> Wire:
    return cast(block, x, node.output.dtype)


@emits("NotEqual")
def _not_equal(block: Block, node: Node, x: Wire, y: Wire) -> Wire:
    return block.add("Not", compare(block, "Equal", x, y))


@emits("Select")
def _select_rows(block: Block, node: Node, condition: Wire, x: Wire, y: Wire) -> Wire:
    if condition.shape.rank == 1 and x.shape.rank > 1:
        condition = block.add("Unsqueeze", condition, list(range(1, x.shape.rank)))
    return select(block, condition, x, y)


@emits("Square")
def _square(block: Block, node: Node, x: Wire) -> Wire:
    return block.add("Mul", x, x)


@emits("SquaredDifference")
def _squared_difference(block: Block, node: Node, x: Wire, y: Wire) -> Wire:
    return _square(block, node, block.add("Sub", x, y))


@emits("Rsqrt")
def _reciprocal_root(block: Block, node: Node, x: Wire) -> Wire:
    return block.add("Reciprocal", block.add("Sqrt", x))


@emits("Relu6")
def _relu6(block: Block, node: Node, x: Wire) -> Wire:
    return block.add("Clip", x, Wire.of(0, x.dtype), Wire.of(6, x.dtype))


@emits("LeakyRelu")
def _leaky_relu(block: Block, node: Node, x: Wire) -> Wire:
    return block.add("LeakyRelu", x, alpha=node.attrs["alpha"])


@emits("FloorMod")
def _remainder(block: Block, node: Node, x: Wire, y: Wire) -> Wire:
    """For floats ONNX has only the remainder with the sign of ``x``."""
    if x.dtype.is_integer:
        return block.add("Mod", x, y)
    rest = block.add("Mod", x, y, fmod=1)
    is_opposite = compare(block, "Less", block.add("Mul", rest, block.add("Sign", y)), 0)
    return select(block, is_opposite, block.add("Add", rest, y), rest)


@emits("Max Mean Min Prod Sum")
def _reduce(block: Block, node: Node, x: Wire, axes: Wire, kind: str = "") -> Wire:
    options = {"keepdims": int(node.attrs["keep_dims"]), "noop_with_empty_axes": 1}
    if axes.constant and x.shape.rank:  # onnxruntime ignores a negative axis of an empty tensor.
        axes = Wire.of(sorted({axis % x.shape.rank for axis in axes.numbers()}), tf.int64)
    return block.add(f"Reduce{kind or node.op}", x, vector(block, axes), **options)


@emits("All Any")
def _reduce_truths(block: Block, node: Node, x: Wire, axes: Wire) -> Wire:
    """It counts, since the extremes of no entries are of no use."""
    is_all = node.op == "All"
    exceptions = cast(block, block.add("Not", x) if is_all else x, tf.float32)
    count = _reduce(block, node, exceptions, axes, "Sum")
    return compare(block, "Equal" if is_all else "Greater", count, 0)


@emits(traits.ARG_REDUCTIONS)
def _position_of_extreme(block: Block, node: Node, x: Wire, axis: Wire) -> Wire:
    (number,) = axis.numbers()
    number = number % x.shape.rank if x.shape.rank else number
    found = block.add(node.op, x, dtype=tf.int64, axis=number, keepdims=0)
    return cast(block, found, node.output.dtype)


@emits("Cumsum")
def _running_total(block: Block, node: Node, x: Wire, axis: Wire) -> Wire:
    options = {key: int(node.attrs[key]) for key in ("exclusive", "reverse")}
    return block.add("CumSum", x, axis, **options)


@emits("TopKV2")
def _top_k(block: Block, node: Node, x: Wire, k: Wire) -> list[Wire]:
    specs = [node.outputs[0].spec, (tf.int64, node.outputs[1].shape)]
    values, order = block.add_many("TopK", [x, vector(block, k)], specs)
    return [values, cast(block, order, node.outputs[1].dtype)]


@emits("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum")
def _segments(block: Block, node: Node, data: Wire, ids: Wire, count: Wire) -> Wire:
    """Negative ids go to a spare first row. Unlike ScatterND, this op loses no update."""
    kind = node.op.removeprefix("UnsortedSegment")
    reduction, start = {
        "Sum": ("add", 0), "Prod": ("mul", 1),
        "Max": ("max", data.dtype.min), "Min": ("min", data.dtype.max),
    }[kind]  # fmt: skip
    row = shape_of(block, data, start=ids.shape.rank)
    spare_axes = list(range(1, 1 + data.shape.rank - ids.shape.rank))
    places = block.add(
        "Max", block.add("Add", block.add("Reshape", indices(block, ids), [-1]), 1), 0
    )
    shape = block.add("Concat", shape_of(block, places), row, axis=0)
    if spare_axes:
        places = block.add("Expand", block.add("Unsqueeze", places, spare_axes), shape)
    length = block.add("Add", vector(block, count), 1)
    blank = block.add(
        "Expand", Wire.of(start, data.dtype), block.add("Concat", length, row, axis=0)
    )
    rows = block.add("Reshape", data, shape, allowzero=1)
    reduced = block.add("ScatterElements", blank, places, rows, reduction=reduction)
    return block.add("Slice", reduced, [1], length, [0])


@emits(traits.MATRIX_PRODUCTS)
def _product(block: Block, node: Node, *operands: Wire) -> Wire:
    flags = [int(node.attrs[key]) for key in traits.MATRIX_PRODUCTS[node.op]]
    if node.op == "MatMul" and any(flags) and node.output.dtype.is_floating:
        return block.add("Gemm", *operands, transA=flags[0], transB=flags[1])
    return block.add("MatMul", *turned_factors(block, node, operands))


def turned_factors(block: Block, node: Node, operands: Sequence[Wire]) -> list[Wire]:
    factors = []
    for x, flag in zip(operands, traits.MATRIX_PRODUCTS[node.op], strict=True):
        if node.attrs[flag]:
            *batch, rows, columns = range(x.shape.rank or 2)
            order = [*batch, columns, rows]
            x = x.rearranged(order) if x.is_rounded else block.add("Transpose", x, perm=order)
        factors.append(x)
    return factors


@emits("Range")
def _range(block: Block, node: Node, *limits: Wire) -> Wire:
    """onnxruntime takes a size that it can work out ahead for an int64, also after a cast."""
    dtype = node.output.dtype
    wide = (indices(block, limit) if dtype is tf.int32 else limit for limit in limits)
    return cast(block, block.add("Range", *(scalar(block, limit) for limit in wide)), dtype)


@fuses(*GELUS)
def _gelu(block: Block, node: Node, x: Wire, **_: Wire) -> Wire:
    """In the form that onnxruntime fuses."""
    root, one, half = (Wire.of(number, x.dtype) for number in (math.sqrt(2), 1, 0.5))
    share = block.add("Add", block.add("Erf", block.add("Div", x, root)), one)
    return block.add("Mul", block.add("Mul", x, share), half)


@fuses(*LAYER_NORMS)
def _layer_norm(
    block: Block, node: Node, x: Wire, scale: Wire, offset: Wire, epsilon: Wire, **_: Wire
) -> Wire | None:
    width = x.shape[-1] if x.shape.rank else None
    fits = all(
        width and w.constant and w.constant.size == width == w.shape[-1:].num_elements()
        for w in (scale, offset)
    )
    if not (fits and epsilon.constant and epsilon.shape == [] and x.shape == node.output.shape):
        return None
    weights = (w.rearranged(None, [x.shape[-1]]) for w in (scale, offset))
    return block.add("LayerNormalization", x, *weights, epsilon=epsilon.numbers()[0])
