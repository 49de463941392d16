"""Bounds on the entries of a tensor, from the few ops before it. NaN is not ruled out."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfx_passes.ir import Value
from tfx_passes.ops import traits

_MOST_STEPS = 7


class Range(NamedTuple):
    low: float
    high: float

    def is_within(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high


def _spanning(*ranges: Range) -> Range:
    return Range(min(each.low for each in ranges), max(each.high for each in ranges))


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return Range(min(corners), max(corners))


_COMBINED: dict[str, Callable[..., Range]] = {
    **dict.fromkeys(traits.ADDS, lambda a, b: Range(a.low + b.low, a.high + b.high)),
    "Sub": lambda a, b: Range(a.low - b.high, a.high - b.low),
    "Mul": _product,
    "Neg": lambda a: Range(-a.high, -a.low),
    "Abs": lambda a: Range(0, max(-a.low, a.high)),
    "Maximum": lambda a, b: Range(max(a.low, b.low), max(a.high, b.high)),
    "Minimum": lambda a, b: Range(min(a.low, b.low), min(a.high, b.high)),
    "FloorMod": lambda _, b: _spanning(Range(0, 0), b),
    "Mean": lambda a, _: _spanning(Range(0, 0), a),
    "Sum": lambda a, _: Range(0 if a.low >= 0 else -math.inf, math.inf),
    "Pack": _spanning,
    "ConcatV2": lambda *operands: _spanning(*operands[:-1]),
    "Range": lambda start, limit, step: (
        Range(start.low, limit.high) if step.low > 0 else _spanning(start, limit)
    ),
    "Fill": lambda _, value: value,
    "SelectV2": lambda _, a, b: _spanning(a, b),
}


_ANY = Range(-math.inf, math.inf)


@functools.cache
def _widest(code: int) -> tuple[Range, bool]:
    """The range of a type, and whether a tensor of it may have a narrower one."""
    dtype = tf.as_dtype(code).base_dtype
    if dtype.is_integer:
        return Range(int(dtype.min), int(dtype.max)), True
    return Range(0, 1) if dtype.is_bool else _ANY, dtype.is_floating


def range_of(value: Value, steps: int = _MOST_STEPS) -> Range:
    widest, may_narrow = _widest(value.dtype.as_datatype_enum)
    found = _derived(value.source(), steps) if steps and may_narrow else None
    # Past its type's limits, an integer wraps around. NaN compares as false, too.
    return found if found and found.is_within(*widest) else widest


def _derived(value: Value, steps: int) -> Range | None:
    node = value.node
    if node.op == "Const" and (constant := value.constant()):
        if not constant.is_small:
            return None
        numbers = constant.numpy().ravel().tolist() or [0]
        return Range(min(numbers), max(numbers))
    if node.op in traits.RESULT_RANGES:
        return Range(*traits.RESULT_RANGES[node.op])
    if node.op in traits.PICKS_FROM_FIRST or node.op == "Cast":
        return range_of(node.inputs[0], steps - 1)
    if node.op in _COMBINED and len(node.inputs) <= 8:
        return _COMBINED[node.op](*[range_of(operand, steps - 1) for operand in node.inputs])
    return None
