"""ONNX's LSTM op, for a loop that ``expose-lstm-to-onnx`` has approved."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfx_passes.backends.onnx.file.emitters import cast, select, shape_of
from tfx_passes.backends.onnx.lstm import cell_of
from tfx_passes.backends.writing.blocks import Block, Wire
from tfx_passes.ir import Loop, Node, Tensor
from tfx_passes.ops.lists import NATIVE_LIST_MARK
from tfx_passes.passes.quantization.rounding import RoundedTensor


def as_lstm(block: Block, loop: Loop, operands: Sequence[Wire]) -> dict[int, Wire]:
    """The loop's outputs that the op gives, by slot."""
    cell = cell_of(loop)
    if cell is None or NATIVE_LIST_MARK not in cell.read.attrs:
        return {}
    *biased, of_x, of_h = cell.weighted
    states = (cell.read.inputs[0], cell.write.inputs[0], of_h.inputs[0], cell.step.c)
    x, y, h, c = map(loop.body.params.index, states)
    units = of_h.inputs[1].shape[0]
    bias = [*_gates(_weights(biased[0]).numpy()), *np.zeros(4 * units)] if biased else None
    inputs = [
        operands[x],
        *map(_matrix, (of_x, of_h)),
        bias and Wire.of([bias], tf.float32),
        None,
        *(block.add("Unsqueeze", operands[slot], [0]) for slot in (h, c)),
    ]
    squash = next(v.node for v in cell.step.new_h.node.inputs if v is not cell.step.gates[3])
    activations = [cell.step.gates[0].node.op, cell.step.gates[2].node.op, squash.op]
    specs = [(tf.float32, tf.TensorShape(None))] * 3
    outputs = block.add_many("LSTM", inputs, specs, hidden_size=units, activations=activations)
    has_steps = cast(block, shape_of(block, operands[x], end=1), tf.bool)
    return {y: block.add("Squeeze", outputs[0], [1])} | {
        slot: select(block, has_steps, block.add("Squeeze", last, [0]), operands[slot])
        for slot, last in zip((h, c), outputs[1:], strict=True)
    }


def _weights(node: Node) -> Tensor:
    weights = node.inputs[1].constant()
    assert weights is not None
    return weights


def _matrix(product: Node) -> Wire:
    weights = _weights(product)
    if not isinstance(weights, RoundedTensor):
        return Wire.of(_gates(weights.numpy()).T[None])
    rounded = weights.rounded
    parts = rounded.integers, np.broadcast_to(rounded.scales, weights.shape)
    integers, scales = (_gates(part).T[None] for part in parts)
    return Wire.of(RoundedTensor(dataclasses.replace(rounded, integers=integers, scales=scales)))


def _gates(array: np.ndarray) -> np.ndarray:
    """From Keras's order i, f, g, o to ONNX's i, o, f, g."""
    i, f, g, o = np.split(array, 4, -1)
    return np.concatenate([i, o, f, g], -1)
