"""Following shapes while they are data: from Shape, through slices and arithmetic, to Fill."""

import math
import operator
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfx_passes.analysis.shapes.facts import Dim, Entries, Fact, SymbolTable
from tfx_passes.ir import Node
from tfx_passes.ops import traits
from tfx_passes.ops.operands import SHAPE_OPERAND

ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "Maximum": max,
    "Minimum": min,
}
_SAME_ENTRIES = traits.RESHAPES | {"Cast", "EnsureShape", "StopGradient"}


def spelled_dims(node: Node, operands: Sequence[Fact]) -> Entries | None:
    """The result's dimensions, if an operand lists them; None for Reshape's -1."""
    fact = operands[SHAPE_OPERAND[node.op]] if node.op in SHAPE_OPERAND else None
    if fact is None or fact.contents is None or fact.dims == ():
        return None
    if node.op == "Conv2DBackpropInput" and len(fact.contents) != 4:
        return None
    return tuple(None if isinstance(e, int) and e < 0 else e for e in fact.contents)


def result_contents(
    node: Node, index: int, operands: Sequence[Fact], symbols: SymbolTable
) -> Entries | None:
    """The entries of an integer result, where the operands tell."""
    entries = _entries(node, index, operands, symbols)
    dtype = node.outputs[index].dtype
    if entries and dtype == tf.int32:  # Leave overflow to the kernel.
        return tuple(None if isinstance(e, int) and abs(e) > dtype.max else e for e in entries)
    return entries


def _entries(
    node: Node, index: int, operands: Sequence[Fact], symbols: SymbolTable
) -> Entries | None:
    op = node.op
    if op in ("Shape", "ShapeN"):
        return operands[index].dims
    if op in ("Rank", "Size"):
        return _measure(op, operands[0].dims)
    if op == "VariableShape":
        store = operands[0].store
        return store.items[0].dims if store and store.items else None
    if op in ("Max", "Min") and operands[0].dims == ():  # As Keras spells a loop's maximum.
        return operands[0].contents
    lists = [fact.contents for fact in operands if fact.contents is not None]
    if not lists or len(lists) < len(operands):
        return None
    if op in _SAME_ENTRIES:
        return lists[0]
    if op in ("Pack", "ConcatV2"):
        return tuple(entry for part in lists[: node.attrs["N"]] for entry in part)
    if op == "Unpack":
        return lists[0][index : index + 1]
    if op in ARITHMETIC and all(fact.dims == () for fact in operands):
        return (_compute(node, operands, symbols),)
    numbers = [[entry for entry in part if isinstance(entry, int)] for part in lists[1:]]
    if list(map(len, numbers)) != list(map(len, lists[1:])) or operands[0].dims == ():
        return None
    return _select(node, lists[0], numbers)


def _measure(op: str, dims: Entries | None) -> Entries | None:
    if dims is None:
        return None
    if op == "Rank":
        return (len(dims),)
    numbers = [dim for dim in dims if isinstance(dim, int)]
    if len(numbers) == len(dims):
        return (math.prod(numbers),)
    return dims if len(dims) == 1 else None


def _compute(node: Node, operands: Sequence[Fact], symbols: SymbolTable) -> Dim | None:
    a, b = (fact.scalar for fact in operands)
    if isinstance(a, int) and isinstance(b, int):
        if node.op == "FloorDiv" and b == 0:
            return None
        result = ARITHMETIC[node.op](a, b)
        return result if abs(result) <= tf.int64.max else None
    recipe = tuple(Fact((), fact.contents) for fact in operands)
    return symbols.derived(node.output, True, 0, (node.op, node.output.dtype), recipe)


def _select(node: Node, entries: Entries, numbers: list[list[int]]) -> Entries | None:
    """Gather or slice a vector at constant positions."""
    attrs = node.attrs
    if node.op == "GatherV2" and all(0 <= i < len(entries) for i in numbers[0]):
        return tuple(entries[i] for i in numbers[0])
    if node.op not in traits.SLICES or any(len(part) != 1 for part in numbers):
        return None
    if node.op == "Slice":
        (begin,), (size,) = numbers
        end = len(entries) if size == -1 else begin + size
        return entries[begin:end] if 0 <= begin <= end <= len(entries) else None
    (begin,), (end,), (stride,) = numbers
    if attrs["ellipsis_mask"] or attrs["new_axis_mask"] or stride == 0:
        return None
    if attrs["shrink_axis_mask"] & 1:
        in_range = -len(entries) <= begin < len(entries) and not attrs["begin_mask"] & 1
        return (entries[begin],) if in_range else None
    first = None if attrs["begin_mask"] & 1 else begin
    return entries[first : None if attrs["end_mask"] & 1 else end : stride]
