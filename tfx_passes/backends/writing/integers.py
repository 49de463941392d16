"""What both writers need to know of the ops that ``quantize-int8`` has marked."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfx_passes.backends.writing.blocks import Block, Wire
from tfx_passes.ir import Node
from tfx_passes.ops.grids import INT8_MARK, Grid
from tfx_passes.ops.int8 import PRODUCTS
from tfx_passes.passes.quantization.layers import Layer, layer_at
from tfx_passes.passes.quantization.rounding import RoundedTensor


def grid_of(rounding: Node) -> Grid:
    step, zero = rounding.attrs[INT8_MARK]
    return Grid(step, int(zero))


def int8_operands(block: Block, head: Node) -> list[Wire] | None:
    """With integers in place of activations, if the op is marked and has them all."""
    wires = [block.wires[value] for value in head.inputs]
    has_floats = any(w.dtype is tf.float32 and not (w.integers or w.is_rounded) for w in wires)
    return None if has_floats or INT8_MARK not in head.attrs else [w.integers or w for w in wires]


def dynamic_weights(block: Block, weights: Wire, summed_axis: int) -> Wire | None:
    """The integers of a matrix, if the other factor is to be rounded in each call."""
    if not (block.module.rounds_in_each_call and weights.is_rounded and weights.shape.rank == 2):
        return None
    stored = weights.as_stored()
    assert stored.steps is not None
    return stored if stored.steps.shape[summed_axis] == 1 else None


class Int8Layer(NamedTuple):
    layer: Layer
    operands: list[Wire]
    bias: np.ndarray | None  # In steps of the products.


def layer_before(block: Block, rounding: Node) -> Int8Layer | None:
    """The layer whose result is rounded here, if one kernel can do both."""
    result = rounding.inputs[0].source()
    head = result.node
    for _ in range(2):  # Back over a relu and a bias.
        computed = [value for value in head.inputs if not value.constant()]
        if INT8_MARK not in head.attrs and len(computed) == 1:
            head = computed[0].source().node
    is_marked = head.attrs.get(INT8_MARK) is True and set(head.inputs) <= block.wires.keys()
    operands = int8_operands(block, head) if is_marked else None
    if operands is None:
        return None
    has_weights = head.op in PRODUCTS and operands[1].is_rounded
    layer = layer_at(head, has_weights)
    if layer.output is not result:
        return None
    if not has_weights:
        return Int8Layer(layer, operands, None)
    bias = np.zeros_like(channel_steps(operands[1]))
    if layer.bias:
        bias = block.wires[layer.bias.inputs[layer.bias_slot]].array().ravel()
    return Int8Layer(layer, operands, np.rint(bias / product_steps(operands)).astype(np.int32))


def channel_steps(weights: Wire) -> np.ndarray:
    """One for each channel of the result."""
    assert isinstance(weights.constant, RoundedTensor)
    return weights.constant.rounded.scales.ravel()


def product_steps(operands: list[Wire]) -> np.ndarray:
    """What 1 stands for in the sums of a product."""
    steps = [channel_steps(x) if x.is_rounded else x.grid and x.grid.step for x in operands]
    first, second = (np.asarray(step, np.float32) for step in steps if step is not None)
    return first * second


def float_ops(blocks: Iterable[Block], converters: Iterable[str]) -> Counter[str]:
    """The ops that read or give floats, apart from the ``converters`` to and from them."""
    found = Counter(
        step.op
        for block in blocks
        for step in block.all_steps()
        if any(wire and wire.dtype.is_floating for wire in (*step.inputs[:1], *step.outputs))
    )
    return Counter({op: count for op, count in found.items() if op not in converters})
