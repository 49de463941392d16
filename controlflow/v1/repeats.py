"""Computing a value of one branch again in a later one, as the gradient of a cond needs.

Otherwise it is returned from the first branch, and the others return a stand-in. That is
cheaper, but XLA and TFLite need the stand-in to have the same shape, and XLA needs to know the
value of every shape. So work that is pure and not of a fixed shape is repeated instead.
"""

from collections.abc import Mapping

import tensorflow as tf

from controlflow.v1.blocks import Block, Wiring
from tfx_passes.ir import Node, Value


class Repeats:
    """The copies that were made of nodes in branches."""

    def __init__(self, wiring: Wiring, after_node: Mapping[Node, tuple[Node, ...]]) -> None:
        self.wiring = wiring
        self.after_node = after_node  # The effects that each node follows, such as a check.
        self.operands: dict[Node, list[Value]] = {}  # Of pure nodes, wherever they come from.
        self._copies: dict[tuple[Node, Block], Node] = {}

    def fetch(self, value: Value, block: Block) -> Value:
        """Like ``Wiring.fetch``. All that ``value`` ran under must hold in ``block`` too."""
        place = self._place_to_repeat(value, block)
        if place is None:
            return self.wiring.fetch(value, block)
        pending = [value.node]
        while pending:
            node = pending[-1]
            missing = [
                operand.node
                for operand in self.operands[node]
                if self._place_to_repeat(operand, place)
                and (operand.node, place) not in self._copies
            ]
            pending += missing
            if not missing and (pending.pop(), place) not in self._copies:
                self._repeat(node, place)
        return self.wiring.fetch(self._copies[value.node, place].outputs[value.index], block)

    def _place_to_repeat(self, value: Value, block: Block) -> Block | None:
        """``block``, or the block around the loops that it is in; None to pass the value on."""
        if value.node not in self.operands or value in self.wiring.constants:
            return None
        if value.shape.is_fully_defined() and value.dtype not in (tf.int32, tf.int64):
            return None
        home, place = self.wiring.blocks[value.node.function], block
        is_visible = True
        while block is not home:
            if home.site and home.depth > block.depth:
                home, is_visible = home.site.parent, False
            elif block.site:
                place = block.site.parent if block.site.decision is None else place
                block = block.site.parent
        return None if is_visible else place

    def _repeat(self, node: Node, place: Block) -> None:
        inputs = []
        for operand in self.operands[node]:
            source = self._copies.get((operand.node, place), operand.node)
            inputs.append(self.wiring.fetch(source.outputs[operand.index], place))
        specs = [value.spec for value in node.outputs]
        copy = self._copies[node, place] = self.wiring.function(place).add_node(
            node.op, inputs, specs, dict(node.attrs), node.name, node.device
        )
        self.wiring.wait(copy, self.after_node.get(node, ()))
