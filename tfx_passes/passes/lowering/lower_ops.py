"""The ``lower-ops`` pass."""

from __future__ import annotations

import itertools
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

    That covers the gradient ops of training steps, and ops that would silently give other
    values: non-maximum suppression and products with zero in TFLite, and selects and gathers of
    strings in ONNX. Without a target, every op that has a lowering is lowered.
    """

    name = "lower-ops"

    def run_on(self, function: Function, context: Context) -> None:
        pending = [node for node in function.nodes if node.op in LOWERINGS]
        for node in pending:
            lowering = LOWERINGS[node.op]
            if context.target not in (None, *lowering.targets) or not lowering.applies(node):
                continue
            if node.pinned or node.has_custom_gradient:
                context.declined(
                    node, "the model refers to this node, or gives it its own gradient"
                )
            else:
                context.changed(f"{node.op} lowered")
                attrs = [node.attrs[name] for name in lowering.attrs]
                added = replace_by_rule(node, lowering.rule, *attrs)
                pending += [other for other in added if other.op in LOWERINGS]


def replace_by_rule(node: Node, rule: Callable[..., Any], *args: Any) -> list[Node]:
    """Put ``rule(*operands, *args)`` in the place of ``node``; return the new nodes."""
    nodes, count = node.function.nodes, len(node.function.nodes)
    builder = Builder.replacing(node)
    results: list[Value] = tf.nest.flatten(splice(builder, rule, *node.inputs, *args))
    results = [builder.identity(value) for value in results]
    for old, new in zip(node.outputs, results, strict=True):
        new.shape = new.shape.merge_with(old.shape)
    added = list(itertools.islice(reversed(nodes), len(nodes) - count))
    node.replace_with(results)
    return added
