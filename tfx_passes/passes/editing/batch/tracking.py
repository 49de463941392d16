"""Finding where the batch lies in every tensor. Nothing is edited here.

A tensor without a place keeps the very value that it had. That goes for the results of Shape too,
so whatever is computed from shapes needs no attention until it is used as a shape again.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.shapes import Dim
from tfx_passes.ir import Function, Loop, Module, Node, Region, Value, region_of
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.ops import traits
from tfx_passes.ops.axes import BROADCASTS, axis_maps
from tfx_passes.ops.known import AxisError
from tfx_passes.ops.lists import AXIS_SHIFTS, BLANK_LISTS, ELEMENT_OPERAND
from tfx_passes.passes.editing.batch.numbers import MIXES, Numbers


class Place(NamedTuple):
    """In a tensor, or in a list's elements, ``axis`` is ``outer`` x the batch x anything."""

    axis: int
    outer: int
    size: int  # Of the batch, as it was.
    source: Value  # An input whose first axis is this batch.

    def matches(self, other: Place) -> bool:
        return self[:3] == other[:3]


Places = Sequence[Place | None]


class Tracker:
    """Follows the batch from ``inputs`` through ``nodes`` of the top-level graph."""

    def __init__(self, module: Module, known: Numbers) -> None:
        self.known, self.calls, self._effects = known, CallGraph(module), Effects(module)
        self.places: dict[Value, Place] = {}
        # Operands without a place that have to be repeated for each example, by position.
        self.repeats: dict[Node, dict[int, Place]] = {}
        self.visited: dict[Node, None] = {}  # The ops that see the batch.
        self.top: Node | None = None  # The top-level node that was looked at last.
        self._drawn: set[Value] = set()  # Random, and the same for all examples.

    def follow(self, inputs: Collection[Value], nodes: list[Node]) -> None:
        self.places.update({v: Place(0, 1, v.shape[0], v) for v in inputs})
        for self.top in (node for node in nodes if node.outputs[:1] not in ([v] for v in inputs)):
            self._visit(self.top)
        for node, operands in self.repeats.items():
            self.top = self._outermost(node)
            for index, place in operands.items():
                if not self.can_repeat(node.inputs[index], place):
                    name = node.inputs[index].node.name
                    raise AxisError(node, f"takes {name!r}, which is made for the fixed batch")

    def can_repeat(self, value: Value, place: Place) -> bool:
        if value.dtype == tf.variant:
            return value.source().node.op in BLANK_LISTS
        if value in self._drawn:
            return False
        if place.size == place.outer == 1:
            return True
        dim = self.known.dims(value)[place.axis]
        return isinstance(dim, int) and self.known.is_uniform(value, place.axis)

    def _outermost(self, node: Node) -> Node:
        return [node, *(region.node for region in self.calls.enclosing(node.function))][-1]

    def _visit(self, node: Node) -> None:
        operands = [self.places.get(value) for value in node.inputs]
        self.repeats.pop(node, None)
        region = region_of(node)
        if region and self.calls.is_private(region):
            results = self._visit_region(region, operands)
        elif not any(operands):
            is_random = node.op.startswith("Stateless") or self._effects.of(node).varies
            if is_random or not self._drawn.isdisjoint(node.inputs):
                self._drawn.update(value for value in node.outputs if value.dtype != tf.resource)
            return
        elif not self._drawn.isdisjoint(node.inputs):
            raise AxisError(node, "would use one random draw for all examples")
        else:
            self.visited[node] = None
            results = self._visit_op(node, operands)
        self._set(node.outputs, results)

    def _set(self, values: Sequence[Value], places: Places) -> None:
        self.places.update((v, place) for v, place in zip(values, places, strict=False) if place)

    def _visit_op(self, node: Node, operands: Places) -> Places:
        op, first = node.op, operands[0]
        if op in traits.IDENTITIES:
            return operands
        if op in traits.SHAPE_QUERIES - {"ShapeN"} or op == "TensorListLength":
            return []
        if op in ELEMENT_OPERAND and not any(operands[1:-1]):
            return [self._unite([(node, 0), (node, len(operands) - 1)])]
        if first and not any(operands[1:]):
            if op == "Reshape":
                return [self._reshaped(node, first)]
            if op in AXIS_SHIFTS:
                if first.axis + AXIS_SHIFTS[op] < 0:
                    raise AxisError(node, "takes the batch apart")
                return [first._replace(axis=first.axis + AXIS_SHIFTS[op])] * len(node.outputs)
        if any(value.dtype == tf.variant for value in node.inputs):
            raise AxisError(node, "is a list op that the batch cannot be followed through")
        place = self._mapped(node, operands)
        if op in traits.BATCH_SHUFFLES:
            place = self._with_blocks(node, place)
        return [place] * (1 if op.startswith("FusedBatchNorm") else len(node.outputs))

    def _mapped(self, node: Node, operands: Places) -> Place:
        maps, found = axis_maps(node, self.known), []
        for index, place in enumerate(operands):
            if place is not None:
                axis = maps[index][place.axis] if index in maps else None
                if axis is None:
                    raise AxisError(node, MIXES)
                dim = self.known.dims(node.inputs[index])[place.axis]
                found.append((place._replace(axis=axis), dim))
        result, length = found[0]
        if not all(result.matches(place) and _may_be_equal(length, dim) for place, dim in found):
            raise AxisError(node, MIXES)
        for index, axes in maps.items():
            if operands[index] is None and result.axis in axes:
                axis = axes.index(result.axis)
                dim = self.known.dims(node.inputs[index])[axis]
                if dim == 1 and node.op in BROADCASTS:
                    continue
                if dim != length and (node.op in BROADCASTS or node.op == "Einsum"):
                    raise AxisError(node, "broadcasts the batch against something else")
                self.repeats.setdefault(node, {})[index] = result._replace(axis=axis)
        return result

    def _reshaped(self, node: Node, place: Place) -> Place:
        """Look for an axis that the batch fits into, with as much before it as there was."""
        before, after = self.known.dims(node.inputs[0]), self.known.dims(node.output)
        count, symbols = _product([*before[: place.axis], place.outer])
        candidates = []
        for axis, dim in enumerate(after):
            ahead, unknown = _product(after[:axis])
            if unknown == symbols and ahead and count and count % ahead == 0:
                span = count // ahead * place.size
                if span == 1 or (isinstance(dim, int) and dim % span == 0):
                    candidates.append((dim != span, count // ahead, axis))
        if not candidates:
            raise AxisError(node, "has the batch size baked into its shape")
        _, outer, axis = min(candidates)
        return place._replace(axis=axis, outer=outer)

    def _with_blocks(self, node: Node, place: Place) -> Place:
        blocks = math.prod(self.known.integers(node, 1))
        if node.op == "SpaceToBatchND":
            return place._replace(outer=place.outer * blocks)
        if place.outer % blocks:
            raise AxisError(node, MIXES)
        return place._replace(outer=place.outer // blocks)

    def _unite(self, operands: list[tuple[Node, int]]) -> Place | None:
        """The place in a value that may be any of these operands."""
        places = [self.places.get(node.inputs[index]) for node, index in operands]
        result = next(filter(None, places), None)
        for (node, index), place in zip(operands, places, strict=True):
            if result and not place:
                self.repeats.setdefault(node, {})[index] = result
            elif result and place and not place.matches(result):
                raise AxisError(node, "joins tensors that have the batch on different axes")
        return result

    def _visit_region(self, region: Region, operands: Places) -> Places:
        node = region.node
        if any(operands[: region.selectors]):
            raise AxisError(node, "takes one branch for the whole batch")
        if isinstance(region, Loop):
            return self._visit_loop(region, list(operands))
        for function in region.functions:
            self._enter(function, region.operands, operands[region.selectors :])
        for output in node.outputs:
            sources = [f.results[output.index] for f in region.functions]
            if not self._drawn.isdisjoint([*sources, *node.inputs[: region.selectors]]):
                self._drawn.add(output)
        exits = [function.exit for function in region.functions]
        return [self._unite([(e, output.index) for e in exits]) for output in node.outputs]

    def _visit_loop(self, loop: Loop, carries: list[Place | None]) -> Places:
        node, body = loop.node, loop.body
        # Each round gives a further carry a place or finds it to be random, so this ends.
        while True:
            before = list(carries), len(self._drawn)
            self._enter(body, loop.operands, carries)
            for slot, result in enumerate(body.results):
                carries[slot] = carries[slot] or self.places.get(result)
                if result in self._drawn:
                    self._drawn.update((body.params[slot], node.outputs[slot]))
            if (carries, len(self._drawn)) == before:
                break
        self._enter(loop.cond, body.params, carries)
        if loop.cond.results[0] in self.places or loop.cond.results[0] in self._drawn:
            raise AxisError(node, "runs for as long as the data say, for the whole batch")
        for slot, place in enumerate(carries):
            if place:
                self._unite([(node, slot), (body.exit, slot)])
        return carries

    def _enter(self, function: Function, operands: Sequence[Value], places: Places) -> None:
        if has_v1_control_flow(function):
            raise AxisError(function.exit, "has TF1 control flow")
        self._set(function.params, places)
        pairs = zip(function.params, operands, strict=True)
        self._drawn.update(param for param, value in pairs if value in self._drawn)
        self.repeats.pop(function.exit, None)
        for node in function.sorted_nodes():
            self._visit(node)


def _may_be_equal(a: Dim | None, b: Dim | None) -> bool:
    return a == b or not (1 in (a, b) or (isinstance(a, int) and isinstance(b, int)))


def _product(dims: Sequence[Dim | None]) -> tuple[int, Counter[Dim | None]]:
    numbers = [dim for dim in dims if isinstance(dim, int)]
    return math.prod(numbers), Counter(dim for dim in dims if not isinstance(dim, int))
