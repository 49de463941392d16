"""The ``lower-ops`` pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfx_passes.base import Context, FunctionPass
from tfx_passes.ir import Builder, Function, Node, Value
from tfx_passes.passes.lowering.table import LOWERINGS
from tfx_passes.rules import splice


@dataclass(frozen=True)
class LowerOps(FunctionPass):
    """Write ops that the target's consumer lacks in terms of ops that it has.

        clip_by_value(x, a, b)    ->    maximum(minimum(x, b), a)

    That covers the gradient ops of training steps, and non-maximum suppression, whose result
    TFLite silently pads. Without a target, every op that has a lowering is lowered.
    """

    name = "lower-ops"

    def run_on(self, function: Function, context: Context) -> None:
        for node in [node for node in function.nodes if node.op in LOWERINGS]:
            lowering = LOWERINGS[node.op]
            if context.target not in (None, *lowering.targets) or not lowering.applies(node):
                continue
            if node.pinned or node.has_custom_gradient:
                context.declined(
                    node, "the model refers to this node, or gives it its own gradient"
                )
            else:
                context.changed(f"{node.op} lowered")
                replace_by_rule(node, lowering.rule, *(node.attrs[name] for name in lowering.attrs))


def replace_by_rule(node: Node, rule: Callable[..., Any], *args: Any) -> None:
    """Put ``rule(*operands, *args)`` in the place of ``node``."""
    builder = Builder.replacing(node)
    results: list[Value] = tf.nest.flatten(splice(builder, rule, *node.inputs, *args))
    results = [builder.identity(value) for value in results]
    for old, new in zip(node.outputs, results, strict=True):
        new.shape = new.shape.merge_with(old.shape)
    node.replace_with(results)
