"""What is known of the model as it was, with its fixed batch size."""

from tfx_passes.analysis.constants import KnownValues
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Module, Value
from tfx_passes.ops import traits
from tfx_passes.ops.known import Known

MIXES = "mixes the examples of a batch"


class Numbers(Known):
    def __init__(self, module: Module) -> None:
        self._values = KnownValues(module)
        super().__init__(Shapes(module), self._values.array)

    def is_uniform(self, value: Value, axis: int) -> bool:
        """Whether all slices of ``value`` along ``axis`` are surely equal."""
        pending, seen = [(value, self.rank(value) - axis)], set()
        while pending:
            value, from_end = item = pending.pop()
            node, dims = value.node, self.dims(value)
            is_flat = from_end > len(dims) or dims[-from_end] == 1
            if item in seen or is_flat or node.op in ("Fill", "ZerosLike", "OnesLike"):
                continue
            seen.add(item)
            if (array := self.array(value)) is not None:
                if not (array == array.take([0], -from_end)).all():
                    return False
                continue
            operands: list[Value | None] = self._values.sources.of(value)
            if traits.is_elementwise(node.op):
                operands = [*node.inputs]
            elif node.op in ("Tile", "BroadcastTo"):
                operands = [node.inputs[0]]
            if not operands or None in operands:
                return False
            pending += [(operand, from_end) for operand in operands if operand]
        return True
