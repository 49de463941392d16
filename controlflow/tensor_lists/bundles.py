"""Optionals and batches of lists: a fixed number of components, each to be its own value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import tensorflow as tf

from controlflow.tensor_lists.expand import Expanded, Expansion
from controlflow.tensor_lists.families import Family, batch_position
from controlflow.tensor_lists.layout import Part
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.quantities import Measurer
from tfx_passes.analysis.shapes import Fact, Shapes
from tfx_passes.analysis.shapes.facts import join, of_shape
from tfx_passes.ir import Branch, Builder, Loop, Node, Value, region_of

_SCALAR = tf.TensorShape([])


def _components(node: Node) -> list[Value]:
    return node.inputs if node.op == "OptionalFromValue" else node.outputs


def _loosest(values: Sequence[Value]) -> tf.TensorShape:
    return reduce(tf.TensorShape.most_specific_compatible_shape, (value.shape for value in values))


def _each(node: Node, builder: Builder, parts: list[Part], operands: list[Any]) -> list[Expanded]:
    """An op such as ZerosLike or AddN, applied part by part."""
    attrs = {key: value for key, value in node.attrs.items() if key == "element_dtype"}
    results = []
    for part, *values in zip(parts, *operands, strict=True):
        arguments = [values] if node.op == "AddN" else values
        results.append(values[0] if part.is_structure else builder.op(node.op, *arguments, **attrs))
    return [results]


@dataclass(frozen=True)
class OptionalOpener:
    """An optional becomes whether it has a value, and a place for each thing that it can hold.

    The two sides of a `cond` put unrelated values in the same optional, for its gradient.
    """

    shapes: Shapes
    calls: CallGraph
    measurer: Measurer

    def add(self, family: Family, expansion: Expansion) -> None:
        makers = family.with_op("OptionalFromValue", "OptionalNone")
        parts: list[Part] = []
        filled: dict[Node, list[int | Value]] = {node: [] for node in makers}
        starts: dict[Node, int] = {}
        for group in self._alternatives(family):
            starts |= dict.fromkeys(group, len(parts))
            made = [node for node in group if node in filled]
            for position, values in enumerate(zip(*map(_components, made or group), strict=True)):
                facts = [self.shapes[value] if made else of_shape(value.shape) for value in values]
                blanks = {
                    node: self._blank(reduce(join, facts), values[0].dtype, node)
                    for node in makers
                    if node not in made
                }
                parts.append(Part(values[0].dtype, _loosest([*values, *blanks.values()])))
                for node in makers:
                    filled[node].append(blanks.get(node, position))
        parts.append(Part(tf.bool, _SCALAR, is_structure=True))

        def rewrite(node: Node, builder: Builder, operands: list[Any]) -> Sequence[Expanded]:
            if node in filled:
                held = [operands[item] if isinstance(item, int) else item for item in filled[node]]
                return [[*held, builder.constant(node.op == "OptionalFromValue", tf.bool)]]
            if node.op == "OptionalHasValue":
                return operands[0][-1:]
            if node.op == "OptionalGetValue":
                return operands[0][starts[node] : starts[node] + len(node.outputs)]
            return _each(node, builder, parts, operands)

        expansion.add(family, parts, rewrite)

    def _alternatives(self, family: Family) -> list[list[Node]]:
        """Each GetValue with all that it may read, and so on."""
        groups: list[list[Node]] = []
        is_carried = bool(family.outer) or any(
            isinstance(region_of(value.node), Loop) for value in family.values
        )
        for taker in family.with_op("OptionalGetValue"):
            group = [taker] + [
                maker
                for maker in family.with_op("OptionalFromValue")
                if _fits(maker, taker) and (is_carried or not self._exclude(maker, taker))
            ]
            linked = [other for other in groups if not set(other).isdisjoint(group)]
            groups = [other for other in groups if other not in linked]
            groups.append(list(dict.fromkeys(node for g in (*linked, group) for node in g)))
        return groups

    def _exclude(self, first: Node, second: Node) -> bool:
        """Whether the two are on different sides of branches with the same selector."""
        a, b = (self.calls.parent(node.function) for node in (first, second))
        if not (isinstance(a, Branch) and isinstance(b, Branch)):
            return False
        is_twin = a.selector.source() is b.selector.source() and a.is_case == b.is_case
        sides = a.functions.index(first.function), b.functions.index(second.function)
        return is_twin and len(a.functions) == len(b.functions) and sides[0] != sides[1]

    def _blank(self, fact: Fact, dtype: tf.DType, node: Node) -> Value:
        """It is never looked at. With the real shape, branches and lists stay regular."""
        if dtype is tf.variant:
            return Builder.replacing(node).op("OptionalNone")  # It can stand for a list too.
        dims = tuple(dim if self.measurer.can(dim, node) else None for dim in fact.dims or ())
        is_known = fact.contents and all(self.measurer.can(e, node) for e in fact.contents)
        return self.measurer.like(Fact(dims, fact.contents if is_known else None), dtype, node)


def _fits(maker: Node, taker: Node) -> bool:
    return len(maker.inputs) == len(taker.outputs) and all(
        given.dtype.base_dtype == taken.dtype and given.shape.is_compatible_with(taken.shape)
        for given, taken in zip(maker.inputs, taker.outputs, strict=True)
    )


def add_batch(family: Family, expansion: Expansion) -> bool:
    """Take a vector of lists apart; False if it does not always have the same length."""
    counts = {len(node.inputs) for node in family.with_op("Pack")}
    counts |= {len(node.outputs) for node in family.with_op("Unpack")}
    if len(counts) != 1:
        return False
    parts = [Part(tf.variant, _SCALAR)] * counts.pop()

    def rewrite(node: Node, builder: Builder, operands: list[Any]) -> Sequence[Expanded]:
        if node.op in ("Pack", "Unpack"):
            return [operands] if node.op == "Pack" else operands[0]
        if (position := batch_position(node)) is not None:
            return [operands[0][position]]
        if node.op == "TensorListPushBackBatch":
            items = builder.node("Unpack", operands[1], num=len(parts)).outputs
            pairs = zip(operands[0], items, strict=True)
            return [[builder.op("TensorListPushBack", *pair) for pair in pairs]]
        return _each(node, builder, parts, operands)

    expansion.add(family, parts, rewrite)
    return True
