"""What the rules about axes and slices may ask of a node's operands."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from tfx_passes.ir import Node, Value


class Facts(Protocol):
    """``analysis.shapes.Shapes``: for each value, its ``dims``, ``shape`` and ``contents``."""

    def __getitem__(self, value: Value) -> Any: ...


class AxisError(Exception):
    """An axis cannot be followed through ``node``."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"{node.op} node {node.name!r} in {node.function.name!r} {reason}")
        self.node = node


class Known:
    """Dimensions and constants; asking for one that is not known raises ``AxisError``."""

    def __init__(
        self, shapes: Facts, array_of: Callable[[Value], np.ndarray | None] = lambda _: None
    ) -> None:
        self.shapes, self._array_of = shapes, array_of

    def dims(self, value: Value) -> tuple[Any, ...]:
        dims = self.shapes[value].dims
        if dims is None:
            raise AxisError(value.node, "gives a tensor of unknown rank")
        return dims

    def rank(self, value: Value) -> int:
        return len(self.dims(value))

    def array(self, value: Value) -> np.ndarray | None:
        fact = self.shapes[value]
        if fact.contents is not None and all(isinstance(entry, int) for entry in fact.contents):
            return np.array(fact.contents, np.int64).reshape(fact.shape.as_list())
        return self._array_of(value)

    def integers(self, node: Node, operand: int) -> list[int]:
        array = self.array(node.inputs[operand])
        if array is None:
            raise AxisError(node, "has axes or sizes that are known only at run time")
        return array.ravel().tolist()
