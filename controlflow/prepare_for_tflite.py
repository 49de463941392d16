"""The ``prepare-for-tflite`` pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from controlflow.loop_edits import set_result
from tfx_passes.base import Context, FunctionPass
from tfx_passes.ir import Builder, Function, Loop, Value, loops_in, region_of
from tfx_passes.rules import splice

# The converter removes these where they turn out to do nothing to their first operand.
_MAY_DO_NOTHING = frozenset({
    "StopGradient", "PreventGradient", "Snapshot", "EnsureShape", "CheckNumerics", "Cast",
    "Reshape", "Squeeze", "ExpandDims", "Transpose", "BroadcastTo", "Tile", "Pad", "Slice",
    "StridedSlice", "Pack", "Unpack", "ConcatV2", "AddN", "IdentityN", "Neg", "LogicalNot",
})  # fmt: skip
_NEUTRAL_OPERAND = {"Add": 0, "AddV2": 0, "Sub": 0, "Mul": 1, "RealDiv": 1, "Div": 1, "Pow": 1}


@dataclass(frozen=True)
class PrepareForTflite(FunctionPass):
    """Copy a loop carry that moves to another slot.

        while (a, b): a, b = a + b, a    ->    while (a, b): a, b = a + b, copy(a)

    LiteRT stores a body's results over its parameters one at a time, so it would hand on the new
    `a` in place of the old one.
    """

    name = "prepare-for-tflite"

    def run_on(self, function: Function, context: Context) -> None:
        for loop in loops_in(function):
            for slot, result in enumerate(loop.body.results):
                if result.dtype not in (tf.resource, tf.variant) and _is_moved(loop, slot):
                    copy = splice(Builder(loop.body, "moved"), _copy, result)
                    set_result(loop, slot, copy)
                    context.changed("carries copied")


def _copy(tensor: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.expand_dims(tensor, 0), 0)


def _is_moved(loop: Loop, slot: int) -> bool:
    value: Value | None = loop.body.results[slot]
    while value is not None and value.node in loop.body.nodes:
        value = _possibly_same(value)
    source = None if value is None else loop.body.params.index(value)
    return source is not None and source != slot and not loop.is_invariant(source)


def _possibly_same(value: Value) -> Value | None:
    """The operand that the converter might use in place of ``value``."""
    node = value.node
    if region := region_of(node):
        return region.forwarded_operand(value.index)
    if node.op == "Identity" or node.op in _MAY_DO_NOTHING:
        return node.inputs[value.index if node.op == "IdentityN" else 0]
    for operand, other in zip(node.inputs, reversed(node.inputs), strict=True):
        constant = other.constant() if node.op in _NEUTRAL_OPERAND else None
        if constant is not None and np.all(constant.numpy() == _NEUTRAL_OPERAND[node.op]):
            return operand
    return None
