"""int8 in ONNX. Inside the file activations are uint8, for which onnxruntime has its fast kernels.

Products and ops that only move entries are written on integers. Any other op stands between a
DequantizeLinear and a QuantizeLinear, and onnxruntime merges the three.
"""

import numpy as np
import tensorflow as tf

from tfx_passes.backends.onnx.file.arithmetic import turned_factors
from tfx_passes.backends.onnx.file.emitters import EMITTERS, cast, emits, fuses
from tfx_passes.backends.onnx.file.images import convolution, with_channels_first
from tfx_passes.backends.writing.blocks import Block, Int8Spelling, Wire
from tfx_passes.backends.writing.integers import (
    Int8Layer,
    channel_steps,
    dynamic_weights,
    grid_of,
    int8_operands,
    layer_before,
    product_steps,
)
from tfx_passes.ir import Node
from tfx_passes.ops import traits
from tfx_passes.ops.grids import LOWEST, ROUNDING, Grid
from tfx_passes.rewriting.patterns import Op

_ON_INTEGERS = traits.RESHAPES | traits.SLICES | {"MaxPool", "Transpose"}


def _scaling(grid: Grid | None, dtype: tf.DType = tf.uint8) -> list[Wire]:
    assert grid is not None
    return [Wire.of(grid.step), Wire.of(grid.zero - LOWEST * (dtype is tf.uint8), dtype)]


def _to_integers(block: Block, x: Wire, grid: Grid, dtype: tf.DType = tf.int8) -> Wire:
    if x.integers and (x.integers.grid, x.integers.dtype) == (grid, dtype):
        return x.integers
    integers = block.add("QuantizeLinear", x, *_scaling(grid, dtype), dtype=dtype, shape=x.shape)
    integers.grid = grid
    return integers


def _to_floats(block: Block, integers: Wire) -> Wire:
    if integers.steps is not None:  # In this form, onnxruntime computes it as it loads the file.
        return block.add("Mul", cast(block, integers, tf.float32), Wire.of(integers.steps))
    scaling = _scaling(integers.grid, integers.dtype)
    floats = block.add("DequantizeLinear", integers, *scaling, dtype=tf.float32)
    floats.integers, floats.shape = integers, integers.shape
    return floats


EMITTERS.int8 = Int8Spelling(_to_integers, _to_floats)


@emits(ROUNDING)
def _round(block: Block, node: Node, x: Wire) -> Wire:
    found, grid = layer_before(block, node), grid_of(node)
    head = found.layer.head if found else node
    if found and head.op in traits.CONVOLUTIONS:
        integers = _convolve(block, found, grid)
    elif found and head.op in _ON_INTEGERS:
        integers = EMITTERS.by_op[head.op](block, head, *found.operands)
    elif found and head.op == "Pad":
        integers = EMITTERS.by_op["Pad"](block, head, *found.operands, _scaling(grid)[1])
    else:
        integers = _to_integers(block, x, grid, tf.uint8)
    integers.grid, integers.shape = grid, node.output.shape
    return _to_floats(block, integers)


def _convolve(block: Block, found: Int8Layer, grid: Grid) -> Wire:
    (x, kernel), layer = found.operands, found.layer
    weights, options = convolution(block, layer.head, x, kernel)
    steps = channel_steps(kernel)
    scaled = [weights.as_stored(), Wire.of(steps), Wire.of(np.zeros(steps.size, np.int8))]
    operands = [*_scaling(x.grid), *scaled, *_scaling(grid), Wire.of(found.bias)]
    y = with_channels_first(block, layer.head, "QLinearConv", x, *operands, **options)
    if layer.activation is None:
        return y
    limits = np.array([0, 6 if layer.activation.op == "Relu6" else np.inf])
    low, high = grid.integers(limits).astype(int) - LOWEST
    is_implied = (low, high) == (0, 255)
    return y if is_implied else block.add("Clip", y, Wire.of(low, y.dtype), Wire.of(high, y.dtype))


@fuses(Op(traits.MATRIX_PRODUCTS))
def _multiply(block: Block, node: Node) -> Wire | None:
    """onnxruntime makes one kernel of these steps and the bias."""
    operands = int8_operands(block, node)
    if operands is None:
        return _multiply_dynamically(block, node) if block.module.rounds_in_each_call else None
    factors = [x.as_stored() if x.is_rounded else x for x in turned_factors(block, node, operands)]
    zeros = [_scaling(x.grid)[1] for x in operands if x.grid]
    sums = block.add("MatMulInteger", *factors, *zeros, dtype=tf.int32)
    return block.add("Mul", cast(block, sums, tf.float32), Wire.of(product_steps(operands)))


def _multiply_dynamically(block: Block, node: Node) -> Wire | None:
    x, w = turned_factors(block, node, [block.wires[value] for value in node.inputs])
    if (weights := dynamic_weights(block, w, 0)) is None or weights.steps is None:
        return None
    specs = [(tf.uint8, x.shape), (tf.float32, tf.TensorShape([])), (tf.uint8, tf.TensorShape([]))]
    integers, step, zero = block.add_many("DynamicQuantizeLinear", [x], specs)
    sums = block.add("MatMulInteger", integers, weights, zero, dtype=tf.int32)
    steps = block.add("Mul", step, Wire.of(weights.steps.ravel()))
    return block.add("Mul", cast(block, sums, tf.float32), steps)
