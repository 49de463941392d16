"""Optionals and batches of lists: a fixed number of components, each to be its own value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import tensorflow as tf

from controlflow.quantities import Measurer
from controlflow.tensor_lists.expand import Expanded, Expansion
from controlflow.tensor_lists.families import Family, Kind, batch_position
from controlflow.tensor_lists.layout import Part
from tfx_passes.analysis.shapes import Fact, Shapes
from tfx_passes.analysis.shapes.facts import join, of_shape
from tfx_passes.ir import Builder, Node, Value

_HAS_VALUE = Part(tf.bool, tf.TensorShape([]), is_structure=True)


def bundle_parts(family: Family) -> list[Part] | None:
    """The components, and for an optional whether it has them; None if the uses disagree."""
    made = [node.inputs for node in family.with_op("OptionalFromValue", "Pack")]
    taken = [node.outputs for node in family.with_op("OptionalGetValue", "Unpack")]
    if len({tuple(value.dtype for value in values) for values in (*made, *taken)}) > 1:
        return None
    parts = [
        Part(
            values[0].dtype,
            reduce(tf.TensorShape.most_specific_compatible_shape, (v.shape for v in values)),
        )
        for values in zip(*(made or taken), strict=True)
    ]
    return [*parts, _HAS_VALUE] if family.kind is Kind.OPTIONAL else parts or None


def add_bundle(
    family: Family, parts: list[Part], shapes: Shapes, measurer: Measurer, expansion: Expansion
) -> None:
    stand_ins = {
        node: [
            _stand_in(family, k, part, node, shapes, measurer) for k, part in enumerate(parts[:-1])
        ]
        for node in family.with_op("OptionalNone")
    }
    # A stand-in whose size is not to be had has none.
    loosened = [
        part._replace(shape=reduce(
            tf.TensorShape.most_specific_compatible_shape,
            (values[k].shape for values in stand_ins.values() if k < len(values)),
            part.shape,
        ))
        for k, part in enumerate(parts)
    ]  # fmt: skip
    expansion.add(family, loosened, _Components(loosened, stand_ins))


def _stand_in(
    family: Family, position: int, part: Part, node: Node, shapes: Shapes, measurer: Measurer
) -> Value:
    """What an empty optional has in place of a component. It is never looked at.

    Giving it the real component's shape keeps branches, and lists of optionals, regular.
    """
    builder = Builder.replacing(node)
    if part.dtype is tf.variant:
        inner = family.inner[position]
        if inner.kind is Kind.OPTIONAL:
            return builder.op("OptionalNone")
        unknown = builder.constant(-1)
        return builder.op("EmptyTensorList", unknown, unknown, element_dtype=element_dtype(inner))
    facts = [shapes[made.inputs[position]] for made in family.with_op("OptionalFromValue")]
    dims = (reduce(join, facts) if facts else of_shape(part.shape)).dims or ()
    known = tuple(dim if measurer.can(dim, node) else None for dim in dims)
    return measurer.zeros(Fact(known), part.dtype, node)


def element_dtype(family: Family) -> tf.DType:
    return next(n.attrs["element_dtype"] for n in family.nodes if "element_dtype" in n.attrs)


@dataclass(frozen=True)
class _Components:
    parts: list[Part]
    stand_ins: dict[Node, list[Value]]

    def __call__(self, node: Node, builder: Builder, operands: list[Any]) -> Sequence[Expanded]:
        op = node.op
        if op == "OptionalFromValue":
            return [[*operands, builder.constant(True, tf.bool)]]
        if op == "OptionalNone":
            return [[*self.stand_ins[node], builder.constant(False, tf.bool)]]
        if op == "Pack":
            return [operands]
        components = operands[0]
        if op == "OptionalHasValue":
            return components[-1:]
        if op in ("OptionalGetValue", "Unpack"):
            return components[: len(node.outputs)]
        if (position := batch_position(node)) is not None:
            return [components[position]]
        if op == "TensorListPushBackBatch":
            items = builder.node("Unpack", operands[1], num=len(components)).outputs
            return [
                [builder.op("TensorListPushBack", *p) for p in zip(components, items, strict=True)]
            ]
        return [
            [self._each(node, builder, k, [o[k] for o in operands]) for k in range(len(components))]
        ]

    def _each(self, node: Node, builder: Builder, position: int, values: list[Value]) -> Value:
        if self.parts[position].is_structure:
            return values[0]
        if node.op == "AddN":
            return builder.op("AddN", values)
        if node.op == "TensorListConcatLists":
            return builder.op(node.op, *values, element_dtype=node.attrs["element_dtype"])
        return builder.op(node.op, *values)
