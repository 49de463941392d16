"""The ``cse`` pass."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from tfx_passes.ir import Node
from tfx_passes.ir.attrs import exact
from tfx_passes.ops import traits
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import Rule, RulePass
from tfx_passes.rewriting.patterns import Op


@dataclass(frozen=True)
class CommonSubexpressions(RulePass):
    """Compute once what pure ops compute twice.

        a = tanh(x); b = tanh(x); a * b    ->    a = tanh(x); a * a

    Reads of variables, random draws, fed tensors and custom gradients are never merged.
    """

    name = "cse"

    def rules(self, context: Context) -> Iterator[Rule]:
        effects = context.effects
        first: dict[Hashable, Node] = {}

        def merge(node: Node, context: Context) -> bool:
            twin = first.setdefault(_computation(node), node)
            if twin is not node:
                _merge(node, twin)
            return twin is not node

        pure = Op(None, where=lambda node: not _stands_alone(node) and effects.of(node).is_pure)
        yield Rule(pure, merge, "nodes merged", if_protected="skip")


def _stands_alone(node: Node) -> bool:
    # A result's own Identity would only be put back on export.
    is_result = node.op == "Identity" and node.function.exit in node.output.users
    return is_result or node.op in traits.FEEDS


def _computation(node: Node) -> Hashable:
    attrs = frozenset((key, exact(value)) for key, value in node.attrs.items())
    # A declared shape may hold only where its own node's result is used.
    shapes = tuple(value.shape for value in node.outputs)
    place = node.function, node.device
    return node.op, place, tuple(node.inputs), frozenset(node.controls), attrs, shapes


def _merge(node: Node, twin: Node) -> None:
    for old, new in zip(node.outputs, twin.outputs, strict=True):
        old.replace_uses(new)
    for user in node.control_users:
        user.add_controls([twin])
    node.erase()
