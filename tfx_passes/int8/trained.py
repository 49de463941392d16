"""Reading the ranges that quantization-aware training has left in a model."""

import numpy as np

from tfx_passes.ir import Node, Tensor, Value
from tfx_passes.ir.kernels import evaluate
from tfx_passes.ops import traits
from tfx_passes.ops.grids import HIGHEST, LOWEST, Grid


def trained_grid(node: Node) -> Grid | None:
    """If ``node`` rounds an activation to eight bits in a fixed range, its grid."""
    found = _steps_and_zeros(node)
    if found is None or found[0].size > 1 or node.inputs[0].constant() or node.is_protected:
        return None
    return Grid(float(found[0].item()), int(found[1].item()))


def weight_at(value: Value) -> tuple[Tensor, np.ndarray | None] | None:
    """A constant, also if it is rounded on its way; then with the steps, if int8 can have them."""
    if tensor := value.constant():
        return tensor, None
    node = value.source().node
    operands = [tensor for operand in node.inputs if (tensor := operand.constant())]
    if not traits.FAKE_QUANTIZERS.fullmatch(node.op) or len(operands) < len(node.inputs):
        return None
    results, found = evaluate(node, operands), _steps_and_zeros(node)
    if not results:
        return None
    if found is None:
        return results[0], None
    shape = [1] * len(results[0].shape)
    shape[node.attrs.get("axis", -1)] = -1
    steps = found[0].reshape(shape)
    fits = np.abs(results[0].numpy() / steps).max(initial=0) < HIGHEST + 0.5
    return results[0], steps if fits else None


def _steps_and_zeros(node: Node) -> tuple[np.ndarray, np.ndarray] | None:
    attrs = node.attrs
    if not traits.FAKE_QUANTIZERS.fullmatch(node.op) or not attrs.get("range_given", True):
        return None
    constants = [value.constant() for value in node.inputs[1:]]
    numbers = [tensor.numpy() for tensor in constants if tensor]
    if len(numbers) < len(constants):
        return None
    low, high, *bits = numbers or (
        attrs.get(key, attrs.get(f"input_{key}")) for key in ("min", "max")
    )
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    if (bits[0] if bits else attrs["num_bits"]) != 8 or not (low < high).all():
        return None
    first = LOWEST + attrs.get("narrow_range", False)
    if node.op.startswith("FakeQuant"):
        steps = (high - low) / np.float32(HIGHEST - first)
        return steps, np.clip(np.floor(first - low / steps + 0.5), first, HIGHEST)
    if attrs["signed_input"]:
        return np.maximum(low / first, high / HIGHEST), np.zeros_like(low)
    return high / (HIGHEST - LOWEST), np.full_like(low, LOWEST)
