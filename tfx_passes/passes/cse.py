"""The ``cse`` pass."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.op_facts import FEEDS
from tfx_passes.base import Context, Pass, structured_functions
from tfx_passes.ir import Module, Node
from tfx_passes.ir.attrs import exact


@dataclass(frozen=True)
class CommonSubexpressions(Pass):
    """Compute once what pure ops compute twice.

        a = tanh(x); b = tanh(x); a * b    ->    a = tanh(x); a * a

    Reads of variables, random draws, fed tensors and custom gradients are never merged.
    """

    name = "cse"

    def run(self, module: Module, context: Context) -> None:
        effects = Effects(module)
        for function in structured_functions(module, context):
            first: dict[Hashable, Node] = {}
            for node in function.sorted_nodes():
                if _stands_alone(node) or not effects.of(node).is_pure:
                    continue
                twin = first.setdefault(_computation(node), node)
                if twin is not node:
                    _merge(node, twin)
                    context.changed("nodes merged")


def _stands_alone(node: Node) -> bool:
    # A result's own Identity would only be put back on export.
    is_result = node.op == "Identity" and node.function.exit in node.output.users
    return is_result or node.pinned or node.op in FEEDS or node.overrides_gradient


def _computation(node: Node) -> Hashable:
    attrs = frozenset((key, exact(value)) for key, value in node.attrs.items())
    # A declared shape may hold only where its own node's result is used.
    shapes = tuple(value.shape for value in node.outputs)
    return node.op, node.device, tuple(node.inputs), frozenset(node.controls), attrs, shapes


def _merge(node: Node, twin: Node) -> None:
    for old, new in zip(node.outputs, twin.outputs, strict=True):
        old.replace_uses(new)
    for user in node.control_users:
        user.add_controls([twin])
    node.erase()
