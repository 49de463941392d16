"""Shrinking the few channels of a product's result that dwarf the others, as in a transformer.

    y = x @ w + b    ->    y = (x @ (w / f) + b / f) * f

The result has one scale, so those channels would leave the others a few levels. The factors are
powers of two, which makes this exact, and the weights have a scale for each channel anyway.
"""

from collections.abc import Collection

import numpy as np
import tensorflow as tf

from tfx_passes.int8.candidates import Candidates
from tfx_passes.int8.interpreter import Interpreter, Observer
from tfx_passes.ir import Builder, Node, Value
from tfx_passes.ops import traits
from tfx_passes.passes.quantization.layers import Layer

_USUAL = 2  # A channel may reach this many times as far as the median one.
_WORTH_AN_OP = 4  # The least factor for which the result gets a further op.


class _Peaks(Observer):
    def __init__(self, values: Collection[Value]) -> None:
        self.found = {value: np.zeros(value.shape[-1], np.float32) for value in values}

    def value(self, value: Value, tensor: tf.Tensor) -> tf.Tensor:
        if (peaks := self.found.get(value)) is not None:
            np.maximum(peaks, np.abs(tensor).reshape(-1, peaks.size).max(0, initial=0), peaks)
        return tensor


def shrink_outliers(found: Candidates, interpreter: Interpreter) -> int:
    """The count of layers that were changed. Then ``found`` is out of date."""
    layers = {layer.output: layer for layer in found.weights if _can_shrink(layer, found)}
    if not layers:
        return 0
    interpreter.answers(peaks := _Peaks(layers))
    count = 0
    for value, reach in peaks.found.items():
        if np.isfinite(reach).all() and (usual := _USUAL * np.median(reach)):
            factors = np.exp2(np.ceil(np.log2(np.maximum(reach / usual, 1))))
            if factors.max() >= _WORTH_AN_OP:
                _shrink(layers[value], factors)
                count += 1
    return count


def _can_shrink(layer: Layer, found: Candidates) -> bool:
    """Convolutions are left alone, since a float op between two of them costs much time."""
    head, shape = layer.head, layer.output.shape
    is_linear = layer.activation is None or layer.activation.op == "Relu"
    is_plain = head.op in traits.MATRIX_PRODUCTS and head.inputs[1].constant() and is_linear
    return bool(is_plain and shape.rank and shape[-1] and not found.trained_after(layer.output))


def _shrink(layer: Layer, factors: np.ndarray) -> None:
    head, output = layer.head, layer.output
    builder = Builder(head.function, head.name, head.device)

    def divide(node: Node, slot: int, by: np.ndarray) -> None:
        tensor = node.inputs[slot].constant()
        assert tensor is not None
        node.set_input(slot, builder.constant(tensor.numpy() / by))

    is_turned = head.attrs[traits.MATRIX_PRODUCTS[head.op][1]]
    divide(head, 1, factors[:, None] if is_turned else factors)
    if layer.bias:
        divide(layer.bias, layer.bias_slot, factors)
    restored = builder.op("Mul", output, builder.constant(factors))
    output.replace_uses(restored, skip=[restored.node])
