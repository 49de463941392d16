"""int8 in TFLite: the same builtins, on tensors that carry their scales."""

import numpy as np
import tensorflow as tf

from tfx_passes.backends.tflite.file.emitters import EMITTERS, emits
from tfx_passes.backends.writing.blocks import Block, Int8Spelling, Wire
from tfx_passes.backends.writing.integers import (
    Int8Layer,
    channel_steps,
    grid_of,
    layer_before,
    product_steps,
)
from tfx_passes.ir import Node
from tfx_passes.ops.grids import ROUNDING, Grid

_ACTIVATIONS = {"Relu": 1, "Relu6": 3}  # As the schema numbers them.


def _to_integers(block: Block, x: Wire, grid: Grid) -> Wire:
    if x.integers and x.integers.grid == grid:
        return x.integers
    if x.constant:
        integers = Wire.of(grid.integers(x.array()))
    else:
        integers = block.add("QUANTIZE", x.integers or x, dtype=tf.int8, shape=x.shape)
    integers.grid = grid
    return integers


def _to_floats(block: Block, integers: Wire) -> Wire:
    spec, steps = {"dtype": tf.float32, "shape": integers.shape}, integers.steps
    if steps is not None and steps.size not in steps.shape:  # A tensor has scales along one axis.
        integers.steps = None
        return block.add("MUL", block.add("CAST", integers, **spec), Wire.of(steps), **spec)
    floats = block.add("DEQUANTIZE", integers, **spec)
    floats.integers = integers
    return floats


EMITTERS.int8 = Int8Spelling(_to_integers, _to_floats)


@emits(ROUNDING)
def _round(block: Block, node: Node, x: Wire) -> Wire:
    found, grid = layer_before(block, node), grid_of(node)
    integers = _in_int8(block, found, grid) if found else _to_integers(block, x, grid)
    integers.name = integers.name or f"{node.name}/int8"
    return _to_floats(block, integers)


def _in_int8(block: Block, found: Int8Layer, grid: Grid) -> Wire:
    """The op's usual emitter writes the steps. Any before the last one only move entries."""
    (layer, operands, bias), start, extra = found, len(block.steps), {}
    if bias is not None:
        extra["bias"] = Wire.of(bias)
        extra["bias"].steps = product_steps(operands)
    results = EMITTERS.by_op[layer.head.op](block, layer.head, *operands, **extra)
    result, steps = results if isinstance(results, Wire) else results[0], block.steps[start:]
    for step in steps:
        step.inputs = [_by_channel(w, step.op) if w and w.is_rounded else w for w in step.inputs]
        for wire in step.outputs:
            if wire.dtype in (tf.float32, tf.int8):
                wire.dtype, wire.grid = tf.int8, next(w.grid for w in step.inputs if w and w.grid)
    if steps:
        result.grid, result.shape = grid, layer.output.shape
    if layer.activation:
        steps[-1].options["fusedActivationFunction"] = _ACTIVATIONS[layer.activation.op]
    return result


def _by_channel(weights: Wire, op: str) -> Wire:
    """XNNPACK wants as many scales as the bias has, even if they are equal."""
    stored, shape = weights.as_stored(), [1] * weights.shape.rank
    shape[-1 if op == "DEPTHWISE_CONV_2D" else 0] = -1
    stored.steps = channel_steps(weights).reshape(shape)
    return stored


def quantization_of(wire: Wire) -> dict[str, object] | None:
    """The fields of a tensor's table of quantization parameters."""
    if wire.grid:
        return {"scale": [wire.grid.step], "zeroPoint": [wire.grid.zero]}
    if wire.steps is None:
        return None
    return {
        "scale": wire.steps.ravel(),
        "zeroPoint": np.zeros(wire.steps.size, np.int64),
        "quantizedDimension": int(np.argmax(wire.steps.shape)),
    }
