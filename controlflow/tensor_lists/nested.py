"""A list whose elements are being replaced by parts becomes one list for each part."""

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from controlflow.tensor_lists.expand import Expanded, Expansion
from controlflow.tensor_lists.families import Family
from controlflow.tensor_lists.layout import Part
from tfx_passes.ir import Builder, Node, Value
from tfx_passes.ir.kernels import public_attrs
from tfx_passes.ops.lists import ELEMENT_SHAPE_OPERAND


def split_containers(family: Family, expansion: Expansion) -> None:
    """Add the lists that hold ``family``, which is already in ``expansion``."""
    for outer in family.containers():
        held = expansion.parts[outer.inner[0]]
        parts = [Part(tf.variant, tf.TensorShape([]), part.is_structure) for part in held]
        expansion.add(outer, parts, _PartLists(held))


def why_not_splittable(family: Family) -> tuple[Node, str] | None:
    """For a family with parts that describe the others, and so must not be added up."""
    for node in (node for outer in family.containers() for node in outer.with_op("AddN")):
        return node, "is in a list that is summed, as in a second-order gradient of nested loops"
    return None


@dataclass(frozen=True)
class _PartLists:
    held: list[Part]

    def __call__(
        self, node: Node, builder: Builder, operands: list[Expanded]
    ) -> Sequence[Expanded]:
        if node.op == "TensorListLength":
            return [builder.op(node.op, operands[0][0])]  # type: ignore[index]
        if node.op == "TensorListElementShape":
            return [builder.constant([] if node.output.shape.rank == 1 else -1, node.output.dtype)]
        copies = [self._for_part(node, builder, operands, k) for k in range(len(self.held))]
        return [list(results) for results in zip(*copies, strict=True)]

    def _for_part(
        self, node: Node, builder: Builder, operands: list[Expanded], k: int
    ) -> list[Value]:
        part = self.held[k]
        inputs = [operand[k] if isinstance(operand, list) else operand for operand in operands]
        if node.op == "ZerosLike" and part.is_structure:
            return inputs
        if node.op == "AddN":
            return [builder.op("AddN", inputs)]
        if node.op in ELEMENT_SHAPE_OPERAND:
            dims = -1 if part.shape.rank is None else [-1 if d is None else d for d in part.shape]
            inputs[ELEMENT_SHAPE_OPERAND[node.op]] = builder.constant(dims, tf.int32)
        attrs = dict(public_attrs(node.attrs))
        if "element_dtype" in attrs:
            attrs["element_dtype"] = part.dtype
        return builder.node(node.op, *inputs, **attrs).outputs
