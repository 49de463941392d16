"""Runs of per-channel scales and shifts after an op that is linear in its weights."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfx_passes.analysis.constants import KnownValues
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Function, Module, Node, Value
from tfx_passes.ops import traits

FREEZE_FIRST = "apply the target 'frozen' first, or the passes 'inline,freeze'"
# The axes of the weights that make up the result's channels, counted from the end.
LINEAR_OPS = {
    **dict.fromkeys({*traits.DENSE_CONVOLUTIONS, *traits.MATRIX_PRODUCTS}, (-1,)),
    **dict.fromkeys(traits.TRANSPOSED_CONVOLUTIONS, (-2,)),
    "DepthwiseConv2dNative": (-2, -1),
}
_SHIFTS = (*traits.ADDS, "BiasAdd", "Sub")
_SCALES = ("Mul", "RealDiv", *traits.BATCH_NORMS)


@dataclass
class Chain:
    """``steps`` compute ``scale * linear + bias``, with the channels on ``axis`` from the end."""

    linear: Node
    axis: int
    scale: np.ndarray = field(default_factory=lambda: np.ones(1))
    bias: np.ndarray = field(default_factory=lambda: np.zeros(1))
    steps: dict[Node, int] = field(default_factory=dict)  # With the operand that each continues.
    # The new weights, if there is something to fold, and the function that holds the old ones.
    weights: np.ndarray | None = None
    home: Function | None = None
    reasons: dict[Node, str] = field(default_factory=dict)  # Why nodes are not folded.


class Chains:
    def __init__(self, module: Module) -> None:
        self._shapes, self._known = Shapes(module), KnownValues(module)

    def after(self, linear: Node) -> Chain:
        value = linear.output
        chain = Chain(linear, _channel_axis(linear, self._shapes[value].shape.rank or 0))
        axis: int | None = chain.axis
        while axis is not None and value.dtype.is_floating and not value.node.pinned:
            users = [user for user in value.users if user.op not in traits.SHAPE_QUERIES]
            if len(users) != 1 or users[0].is_protected:
                reason = f"the model also needs {value.node.name!r} as it is"
                chain.reasons = dict.fromkeys(users, reason)
                break
            (node,) = users
            if node.op not in (*_SHIFTS, *_SCALES):
                axis = self._moved_axis(node, value, axis)
            elif why := self._extend(chain, node, value, axis):
                chain.reasons[node] = why
                break
            value = node.outputs[0] if axis is not None else value
        if any(node.op in _SCALES for node in chain.steps) and (why := self._scale(chain)):
            chain.reasons |= dict.fromkeys(chain.steps, why)
        return chain

    def _moved_axis(self, node: Node, value: Value, axis: int) -> int | None:
        """Where the channels are after an op that only moves entries; None for other ops."""
        if node.inputs[0] is not value or len(node.outputs) != 1:
            return None
        if node.op in ("Identity", "EnsureShape"):
            return axis
        before, after = self._shapes[value].dims, self._shapes[node.output].dims
        if before is None or after is None:
            return None
        if node.op == "Transpose" and (order := self._known.array(node.inputs[1])) is not None:
            return (order % len(before)).tolist().index(axis % len(before)) - len(before)
        if node.op == "BatchToSpaceND":
            blocks = self._known.array(node.inputs[1])
            is_blocked = blocks is None or (blocks[axis % len(before) - 1 :][:1] != 1).any()
            return axis if before[axis] == after[axis] and not is_blocked else None
        if node.op in traits.RESHAPES:
            tail = [dim for dim in before[axis:][1:] if dim != 1]
            for new in range(-1, -len(after) - 1, -1):
                if after[new] == before[axis] and [d for d in after[new:][1:] if d != 1] == tail:
                    return new
        return None

    def _extend(self, chain: Chain, node: Node, value: Value, axis: int) -> str | None:
        """Add a step, or say why it is none."""
        index, shape = node.inputs.index(value), self._shapes[value].shape
        arrays = [self._known.array(v) for i, v in enumerate(node.inputs) if i != index]
        numbers = [array.astype(np.float64) for array in arrays if array is not None]
        if len(numbers) < len(arrays) or node.attrs.get("is_training"):
            return f"its statistics are not constants; {FREEZE_FIRST}"
        if any(output.users for output in node.outputs[1:]):
            return "the model uses its further outputs"
        if not shape.rank or (index and node.op not in (*traits.ADDS, "Mul", "Sub")):
            return _NOT_PER_CHANNEL
        if node.op in ("BiasAdd", *traits.BATCH_NORMS):
            fits = _channel_axis(node, shape.rank) == axis
            fits &= all(array.shape == (shape[axis],) for array in numbers)
        else:
            (array,) = numbers
            is_channel = -axis <= array.ndim and array.size == array.shape[axis] == shape[axis]
            fits = array.ndim <= shape.rank and (array.size == 1 or is_channel)
        if not fits:
            return _NOT_PER_CHANNEL
        with np.errstate(all="ignore"):
            scale, shift = _scale_and_shift(node, index, [array.ravel() for array in numbers])
            chain.scale, chain.bias = chain.scale * scale, chain.bias * scale + shift
        chain.axis, chain.steps[node] = axis, index
        return None

    def _scale(self, chain: Chain) -> str | None:
        """Work out the new weights, or say why there are none."""
        linear = chain.linear
        weights, stored = self._known.array(linear.inputs[1]), linear.inputs[1]
        if weights is None:
            return f"the weights of {linear.name!r} are not constants; {FREEZE_FIRST}"
        while (stored := self._known.passed_for(stored)).node.inputs:
            if traits.QUANTIZATION_MARKS.fullmatch(stored.node.op):
                break
            stored = stored.node.inputs[0]
        if stored.node.inputs or not stored.dtype.is_floating:
            return f"the weights of {linear.name!r} are quantized; fold before quantizing"
        is_transposed = linear.attrs.get("transpose_b") or linear.attrs.get("adj_y")
        axes = (-2,) if is_transposed else LINEAR_OPS[linear.op]
        dims = [weights.shape[axis] if axis in axes else 1 for axis in range(axes[0], 0)]
        if chain.scale.size not in (1, math.prod(dims)):
            return f"{linear.name!r} is a grouped transposed convolution"
        channels = self._shapes[next(reversed(chain.steps)).outputs[0]].shape[chain.axis]
        with np.errstate(all="ignore"):
            scale = chain.scale.reshape(dims if chain.scale.size > 1 else [])
            new = (weights.astype(np.float64) * scale).astype(weights.dtype)
            chain.bias = np.broadcast_to(chain.bias, channels or math.prod(dims)).astype(
                weights.dtype
            )
        if not (np.isfinite(new).all() and np.isfinite(chain.bias).all()):
            return f"the folded weights would not be finite in {linear.output.dtype.name}"
        chain.weights, chain.home = new, stored.node.function
        return None


_NOT_PER_CHANNEL = "it does not work on the channels of the convolution or product before it"


def _channel_axis(node: Node, rank: int) -> int:
    return 1 - rank if node.attrs.get("data_format", b"").startswith(b"NC") else -1


def _scale_and_shift(node: Node, index: int, arrays: list[np.ndarray]) -> tuple[Any, Any]:
    if node.op in traits.BATCH_NORMS:
        gamma, beta, mean, variance = arrays
        scale = gamma / np.sqrt(variance + node.attrs["epsilon"])
        return scale, beta - mean * scale
    (array,) = arrays
    if node.op == "Sub":
        return (-1, array) if index else (1, -array)
    return {"Mul": (array, 0), "RealDiv": (1 / array, 0)}.get(node.op, (1, array))
