"""Patterns that look like the piece of graph that they match.

Op("Mul", Op("Sigmoid", "gate"), "x")        matches        sigmoid(gate) * x
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

from tfx_passes.ir import Node, Value
from tfx_passes.ops import traits

Names = dict[str, Value]


class Op:
    """A node of one of some op types, or of any type if ``ops`` is None.

    Each of ``operands`` is another ``Op``, or a name for whatever value stands there; a name that
    occurs twice is the same value twice. Without operands, the node may have any. Matching looks
    through ``Identity``, and tries both orders of a commutative op's operands. ``name`` names
    the node's result, and ``where`` is a further test of the node.
    """

    def __init__(
        self,
        ops: str | Collection[str] | None,
        *operands: Op | str,
        name: str | None = None,
        where: Callable[[Node], object] | None = None,
    ) -> None:
        self.ops = (ops,) if isinstance(ops, str) else ops
        self._operands, self._name, self._where = operands, name, where

    def match(self, node: Node) -> Names | None:
        """The named values of the first way in which the pattern fits ``node``."""
        if not self._fits(node):
            return None
        names = {self._name: node.outputs[0]} if self._name else {}
        return next(self._match_operands(node, names), None)

    def _fits(self, node: Node) -> bool:
        is_right_op = self.ops is None or node.op in self.ops
        return is_right_op and (self._where is None or bool(self._where(node)))

    def _match_operands(self, node: Node, names: Names) -> Iterator[Names]:
        if not self._operands:
            yield names
        elif len(self._operands) == len(node.inputs):
            yield from _match_all(self._operands, node.inputs, names)
            if node.op in traits.COMMUTATIVE:
                yield from _match_all(self._operands, node.inputs[::-1], names)

    def _match_value(self, value: Value, names: Names) -> Iterator[Names]:
        value = value.source()
        # Nothing may be assumed of a node that can be fed, nor of its gradient if that is custom.
        if value.node.is_protected or not self._fits(value.node):
            return
        for named in _bind(self._name, value, names) if self._name else [names]:
            yield from self._match_operands(value.node, named)


def _match_all(
    patterns: Sequence[Op | str], values: Sequence[Value], names: Names
) -> Iterator[Names]:
    if not patterns:
        yield names
        return
    first = patterns[0]
    if isinstance(first, str):
        ways = _bind(first, values[0], names)
    else:
        ways = first._match_value(values[0], names)
    for named in ways:
        yield from _match_all(patterns[1:], values[1:], named)


def _bind(name: str, value: Value, names: Names) -> Iterator[Names]:
    if name not in names:
        yield names | {name: value}
    elif names[name].source() is value.source():
        yield names
