"""Upper bounds on the sizes that depend on the data, in numbers that XLA knows while compiling."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

from tfx_passes.analysis.quantities import Quantity, combine
from tfx_passes.analysis.shapes import Dim, Shapes, Symbol
from tfx_passes.ir import Node, Value
from tfx_passes.ops import traits
from tfx_passes.ops.operands import BOUNDING_OPERANDS

_ADD_UP = ("Cumsum", "Sum", "UnsortedSegmentSum")
_DEEPEST = 100  # Python's stack has to hold the search.


def _folded(op: str, quantities: Iterable[Quantity | None], start: int) -> Quantity | None:
    total: Quantity = start
    for quantity in quantities:
        if quantity is None:
            return None
        total = combine(op, quantity, total)
    return total


def largest(quantities: list[Quantity | None]) -> Quantity | None:
    known = [quantity for quantity in dict.fromkeys(quantities) if quantity is not None]
    return None if None in quantities or not known else reduce(partial(combine, "Maximum"), known)


def sliced_from(dim: Symbol) -> Dim | None:
    """The dimension that ``dim`` is a slice of, if it is one."""
    node = dim.value.node
    source = dim.recipe[0].dims if dim.recipe and not dim.is_entry else None
    if source is None or node.op not in traits.SLICES:
        return None
    if node.op == "StridedSlice":
        if node.attrs["ellipsis_mask"] or node.attrs["new_axis_mask"]:
            return None
        source = tuple(
            d for i, d in enumerate(source) if not node.attrs["shrink_axis_mask"] >> i & 1
        )
    return source[dim.position]


def _one_of(dim: Symbol) -> list[Dim | None] | None:
    """The dimensions that were broadcast together to give ``dim``."""
    if (
        dim.recipe is None
        or dim.is_entry
        or dim.value.node.op not in traits.BROADCASTING | {"AddN"}
    ):
        return None
    shapes = [fact.dims or () for fact in dim.recipe]
    from_end = dim.position - max(map(len, shapes))
    return [dims[from_end] for dims in shapes if len(dims) >= -from_end]


class Bounds:
    """None stands for "no bound". ``read_from`` gives the sizes of what is read from a list.

    A bound from counting and arithmetic may be far too large, so it yields to a ``capacity``.
    """

    def __init__(
        self,
        shapes: Shapes,
        capacity: int | None,
        read_from: Callable[[Symbol], list[Dim | None] | None] = lambda _: None,
    ) -> None:
        self._shapes, self._capacity, self._read_from = shapes, capacity, read_from
        self._entries: dict[Value, Quantity | None] = {}
        self._open: list[Symbol | Value] = []

    def of_dim(self, dim: Dim | None) -> Quantity | None:
        """A run-time size is no larger than what it was cut from, broadcast from or read from."""
        known: list[Quantity | None] = []
        pending, seen = [dim], {dim}
        while pending:
            current = pending.pop()
            if not (isinstance(current, Symbol) and current.runtime):
                known.append(current)
                continue
            sources = _one_of(current) or self._read_from(current) or [sliced_from(current)]
            if sources == [None]:
                bound = self._guarded(current, self._of_new_size)
                fits = self._capacity is None or (
                    isinstance(bound, int) and bound <= self._capacity
                )
                known.append(bound if fits else None)
                continue
            pending += [source for source in dict.fromkeys(sources) if source not in seen]
            seen.update(sources)
        return largest(known)

    def of_entries(self, value: Value) -> Quantity | None:
        """How far from 0 any entry of an integer tensor can be."""
        if value not in self._entries:
            self._entries[value] = self._guarded(value, self._of_entries)
        return self._entries[value]

    def _guarded(self, item: Any, find: Callable[[Any], Quantity | None]) -> Quantity | None:
        if item in self._open or len(self._open) > _DEEPEST:
            return None
        self._open.append(item)
        try:
            return find(item)
        finally:
            self._open.pop()

    def _of_size(self, value: Value) -> Quantity | None:
        dims = self._shapes[value].dims
        return None if dims is None else _folded("Mul", map(self.of_dim, dims), 1)

    def _of_new_size(self, symbol: Symbol) -> Quantity | None:
        node = symbol.value.node
        if symbol.is_entry:
            return self.of_entries(symbol.value)
        if node.op in ("Where", "Unique", "DynamicPartition") or node.op in traits.RESHAPES:
            return self._of_size(node.inputs[0])
        if node.op == "Range" and self._shapes[node.inputs[0]].scalar == 0:
            return self.of_entries(node.inputs[1])
        if node.op in traits.UNSORTED_SEGMENTS and symbol.position == 0:
            return self.of_entries(node.inputs[2])
        if node.op == "Tile":
            dims, counts = self._shapes[node.inputs[0]].dims, self._shapes[node.inputs[1]].contents
            factors = (
                [dims[symbol.position], counts[symbol.position]] if dims and counts else [None]
            )
            return _folded("Mul", map(self.of_dim, factors), 1)
        if node.op == "ConcatV2":
            shapes = [self._shapes[value].dims for value in node.inputs[:-1]]
            return _folded(
                "AddV2", (self.of_dim(d[symbol.position] if d else None) for d in shapes), 0
            )
        return None

    def _of_entries(self, value: Value) -> Quantity | None:
        node, fact = value.node, self._shapes[value]
        if not value.dtype.is_integer:
            return 1 if value.dtype.is_bool else None
        if (constant := value.constant()) is not None:
            return int(abs(constant.numpy()).max(initial=0))
        if fact.contents and not fact.runtime:
            sides = [(e, combine("Sub", 0, e)) for e in fact.contents if e is not None]
            return largest([side for pair in sides for side in pair])
        if node.op == "TopKV2":
            return (self._of_size if value.index else self.of_entries)(node.inputs[0])
        if node.op == "Size":
            return self._of_size(node.inputs[0])
        if node.op in ("Shape", "Where"):
            return largest(list(map(self.of_dim, self._shapes[node.inputs[0]].dims or ())))
        if node.op == "Prod" and (factors := self._shapes[node.inputs[0]].contents):
            return _folded("Mul", map(self.of_dim, factors), 1)
        return self._of_arithmetic(node)

    def _of_arithmetic(self, node: Node) -> Quantity | None:
        if node.op in BOUNDING_OPERANDS:
            return largest(list(map(self.of_entries, node.inputs[BOUNDING_OPERANDS[node.op]])))
        if node.op in traits.ADDS | {"Sub"}:
            return _folded("AddV2", map(self.of_entries, node.inputs), 0)
        if node.op == "Mul":
            return _folded("Mul", map(self.of_entries, node.inputs), 1)
        if node.op in _ADD_UP:
            return _folded(
                "Mul", [self.of_entries(node.inputs[0]), self._of_size(node.inputs[0])], 1
            )
        return None
