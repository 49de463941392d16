"""A rough model of how long TensorFlow's CPU executor takes, in microseconds.

Small ops cost mostly their dispatch, and a loop also pays for each of its carries in each
iteration. Passes only compare such estimates, so their proportions are all that matters.
"""

import math
from collections.abc import Iterable

import tensorflow as tf

from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Branch, Loop, Node, Region, Value, region_of
from tfx_passes.ops import traits
from tfx_passes.ops.state import COPIES_NO_DATA

DISPATCH = 0.6
# A node that only hands a tensor on: Const, Identity, Switch, Merge.
HANDOVER = 0.2
# Merge, Switch, Identity and NextIteration.
CARRY = 4 * HANDOVER
# Writing one element that stays in the cache.
ELEMENT = 0.0005
_MULTIPLY_ADD = 0.00005
# A product with few rows spends its time on fetching the other operand.
_WEIGHT = 0.0001
# Sizes that are known only at run time. Such a dimension is mostly the batch.
_USUAL_DIM = 4
_USUAL_ELEMENTS = 1024
_USUAL_TRIPS = 100


class Costs:
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes

    def elements(self, value: Value, unknown_dim: int = _USUAL_DIM) -> int:
        dims = self._dims(value, unknown_dim)
        return _USUAL_ELEMENTS if dims is None else math.prod(dims)

    def of_all(self, nodes: Iterable[Node]) -> float:
        return sum(map(self.of, nodes))

    def of(self, node: Node) -> float:
        region = region_of(node)
        if region is None:
            return self.overhead(node) + self._work(node)
        inner = sum(self.of_all(function.nodes) for function in region.functions)
        if isinstance(region, Loop):
            return _USUAL_TRIPS * (inner + self.plumbing(region))
        return inner / len(region.functions) + self.plumbing(region)

    def plumbing(self, region: Region) -> float:
        """What a loop adds to each iteration, or a branch to the side that it takes."""
        if isinstance(region, Loop):
            # Variables are entered once, not carried.
            return CARRY * (1 + sum(value.dtype is not tf.resource for value in region.operands))
        if isinstance(region, Branch):
            nodes = sum(len(function.nodes) for function in region.functions)
            edges = 2 * len(region.node.inputs) + len(region.node.outputs)
            return HANDOVER * (edges + nodes / 2)  # The other side is walked too, as dead nodes.
        return 0.0

    def overhead(self, node: Node) -> float:
        """The part of an op's cost that does not grow with the number of rows it is given."""
        if node.op in traits.PLUMBING:
            return HANDOVER
        if node.op in traits.MATRIX_PRODUCTS or node.op in traits.DENSE_CONVOLUTIONS:
            return 2 * DISPATCH + _WEIGHT * self.elements(node.inputs[1])
        return DISPATCH + HANDOVER * max(len(node.outputs) - 1, 0)

    def _work(self, node: Node) -> float:
        if node.op in traits.PLUMBING or node.op in COPIES_NO_DATA or not node.outputs:
            return 0.0
        written = sum(map(self.elements, node.outputs))
        if node.op in traits.MATRIX_PRODUCTS or node.op in traits.DENSE_CONVOLUTIONS:
            columns = (self._dims(node.output) or [1])[-1]
            weights = self._dims(node.inputs[1]) or [_USUAL_ELEMENTS]
            depth = math.prod(weights[-2:] if node.op in traits.MATRIX_PRODUCTS else weights) / max(
                columns, 1
            )
            return written * (ELEMENT + _MULTIPLY_ADD * depth)
        is_lookup = "Gather" in node.op or "Slice" in node.op or node.op.startswith("Shape")
        return ELEMENT * max(written, *map(self.elements, [] if is_lookup else node.inputs), 0)

    def _dims(self, value: Value, unknown_dim: int = _USUAL_DIM) -> list[int] | None:
        dims = self._shapes[value].dims
        return None if dims is None else [d if isinstance(d, int) else unknown_dim for d in dims]
