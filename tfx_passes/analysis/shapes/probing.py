"""Symbolic dimensions through TensorFlow's own shape functions.

A shape function knows numbers, not symbols. So it is called with numbers put in for the
symbols, twice, with different numbers in opposite order. A result that both times equals the
number of one operand dimension is that dimension. One that is a number at all follows from
the operands' shapes alone, and gets a derived symbol. The rest depend on the data.

Only the call without substitutes ever yields a static dimension.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import tensorflow as tf

from tfx_passes.analysis.shapes.facts import Dim, Entries, Fact, Symbol, SymbolTable
from tfx_passes.ir import Node, Value
from tfx_passes.ir.kernels import AttrKey, Dims, Operand, infer_shapes, public_attrs
from tfx_passes.ops import traits

# Multiples of 24, so that common splits and strides divide them.
_RISING = [24 * p for p in (5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61)]
_FALLING = [24 * p for p in (167, 163, 157, 151, 149, 139, 137, 131, 127, 113, 109, 107, 103, 101)]
_EQUAL = 120
# The comparisons may be told to give a scalar instead.
_ALWAYS_BROADCASTING = traits.BROADCASTING - traits.NOT_BROADCASTING - {"Equal", "NotEqual"}
_PAIR = (_RISING[0], _FALLING[0])


def result_dims(node: Node, operands: Sequence[Fact], symbols: SymbolTable) -> list[Entries | None]:
    """The dimensions of each result, with None where they depend on the data."""
    if node.op == "ResourceGather" and operands[0].store and operands[0].store.items:
        held, indices = operands[0].store.items[0].dims, operands[1].dims
        if held is None or indices is None:
            return [None]
        return [(*indices, *held[node.attrs["batch_dims"] + 1 :])]
    if (plain := _elementwise_dims(node.op, operands)) is not None:
        return [plain]
    if node.op == "StridedSlice":
        operands = _without_dropped_indices(node, operands)
    # Layers repeat, so the answer is found once for operands that differ only in their symbols.
    stand_ins: dict[Symbol, Symbol] = {}

    def stand_in(symbol: Symbol) -> Symbol:
        return stand_ins.setdefault(symbol, _stand_in(len(stand_ins), symbol.runtime))

    attrs, dtypes = public_attrs(node.attrs), tuple(value.dtype for value in node.inputs)
    answer = _probe(node.op, attrs, dtypes, tuple(_renamed(fact, stand_in) for fact in operands))
    if answer is None:
        return [None] * len(node.outputs)
    original = {new: old for old, new in stand_ins.items()}.__getitem__

    def actual(dim: Dim | _Derived | None, value: Value, axis: int) -> Dim | None:
        if isinstance(dim, _Derived):
            recipe = tuple(_renamed(fact, original) for fact in dim.recipe)
            return symbols.derived(value, False, axis, (node.op, attrs), recipe, dim.preserving)
        return original(dim) if isinstance(dim, Symbol) else dim

    return [
        None if dims is None else tuple(actual(dim, value, axis) for axis, dim in enumerate(dims))
        for value, dims in zip(node.outputs, answer, strict=True)
    ]


def _elementwise_dims(op: str, operands: Sequence[Fact]) -> Entries | None:
    """The most common case needs no probe: on each axis, all sizes but those of 1 are the same."""
    if op not in traits.UNARY_ELEMENTWISE and op not in _ALWAYS_BROADCASTING:
        return None
    result: Entries = ()
    for dims in (fact.dims for fact in operands):
        if dims is None or None in dims:
            return None
        pairs = list(itertools.zip_longest(reversed(result), reversed(dims), fillvalue=1))
        if any(a != b and 1 not in (a, b) for a, b in pairs):
            return None
        result = tuple([b if a == 1 else a for a, b in reversed(pairs)])
    return result


class _Derived(NamedTuple):
    """What a derived symbol is made of."""

    recipe: tuple[Fact, ...]
    preserving: bool


_Answer = list[tuple[Dim | _Derived | None, ...] | None] | None


@functools.cache
def _stand_in(number: int, runtime: bool) -> Symbol:
    return Symbol(cast(Value, None), False, number, 0, runtime)


def _renamed(fact: Fact, rename: Callable[[Symbol], Symbol]) -> Fact:
    dims, contents = (
        entries and tuple([rename(e) if isinstance(e, Symbol) else e for e in entries])
        for entries in (fact.dims, fact.contents)
    )
    return Fact(dims, contents, fact.constant)


@functools.lru_cache(maxsize=2**14)
def _probe(
    op: str, attrs: AttrKey, dtypes: tuple[tf.DType, ...], operands: tuple[Fact, ...]
) -> _Answer:
    return _Probe(op, attrs, dtypes, operands).dims()


def _without_dropped_indices(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    """The shape of ``x[i, 1:]`` does not depend on ``i``."""
    mask = node.attrs["shrink_axis_mask"]

    def blank(fact: Fact, filler: int) -> Fact:
        if fact.contents is None or not mask:
            return fact
        contents = tuple(filler if mask >> i & 1 else e for i, e in enumerate(fact.contents))
        return Fact(fact.dims, contents)

    return [operands[0], blank(operands[1], 0), blank(operands[2], 1), operands[3]]


@dataclass
class _Probe:
    op: str
    attrs: AttrKey
    dtypes: tuple[tf.DType, ...]
    operands: tuple[Fact, ...]

    def __post_init__(self) -> None:
        self.symbols = list(dict.fromkeys(s for fact in self.operands for s in fact.symbols()))

    def run(self, numbers: Mapping[Symbol, int]) -> list[Dims] | None:
        def fill(entries: Entries | None) -> Dims:
            if entries is None:
                return None
            return tuple(numbers.get(e) if isinstance(e, Symbol) else e for e in entries)

        operands = tuple(
            Operand(dtype, fill(fact.dims), fact.constant, fill(fact.contents))
            for dtype, fact in zip(self.dtypes, self.operands, strict=True)
        )
        return infer_shapes(self.op, self.attrs, operands)

    def dims(self) -> _Answer:
        static = self.run({})
        if static is None:
            return None
        if not 0 < len(self.symbols) <= len(_FALLING) or all(None not in (d or ()) for d in static):
            return list(static)
        return [
            dims and tuple(self._resolve(index, axis) if dim is None else dim
                           for axis, dim in enumerate(dims))
            for index, dims in enumerate(static)
        ]  # fmt: skip

    def _sample(self, numbers: Sequence[int], index: int, axis: int) -> int | None:
        results = self.run(dict(zip(self.symbols, numbers, strict=False)))
        dims = results[index] if results else None
        return dims[axis] if dims and axis < len(dims) else None

    def _apart(self, chosen: Collection[Symbol], index: int, axis: int) -> list[int | None]:
        """Two samples in which ``chosen`` share one number and all other symbols the other."""
        return [
            self._sample([a if symbol in chosen else b for symbol in self.symbols], index, axis)
            for a, b in (_PAIR, _PAIR[::-1])
        ]

    def _resolve(self, index: int, axis: int) -> Dim | _Derived | None:
        distinct = [self._sample(numbers, index, axis) for numbers in (_RISING, _FALLING)]
        equal = self._sample([_EQUAL] * len(self.symbols), index, axis)
        if distinct[0] is None and equal is None:
            return None
        for symbol, *numbers in zip(self.symbols, _RISING, _FALLING, strict=False):
            # If the op needs some of the other symbols to be equal, leave all of them so.
            if distinct[0] is None:
                matches = self._apart([symbol], index, axis) == list(_PAIR)
            else:
                matches = distinct == numbers
            if matches and self._may_pass_through(symbol, index, axis):
                return symbol
        return _Derived(self._without_idle_symbols(index, axis, equal), equal == _EQUAL)

    def _without_idle_symbols(self, index: int, axis: int, equal: int | None) -> tuple[Fact, ...]:
        """Keep a run-time size on one axis from making the other axes look run-time too."""
        varying = {symbol for symbol in self.symbols if symbol.runtime}
        if not varying or any(varying.intersection(f.contents or ()) for f in self.operands):
            return self.operands
        samples = {
            self._sample(
                [n if symbol in varying else _EQUAL for symbol in self.symbols], index, axis
            )
            for n in (_EQUAL // 5, _FALLING[0])
        }
        if samples != {equal} or equal is None:
            return self.operands
        return tuple(
            fact._replace(
                dims=fact.dims and tuple(_EQUAL if d in varying else d for d in fact.dims)
            )
            for fact in self.operands
        )

    def _may_pass_through(self, symbol: Symbol, index: int, axis: int) -> bool:
        if self.op != "Tile" and not any(symbol in (fact.dims or ()) for fact in self.operands):
            return False  # An entry may be negative, or be clipped.
        if self.op != "StridedSlice":
            return True
        # x[:100000] looks like x to both probes; only one beyond the limit can tell.
        limits = [
            e for fact in self.operands[1:] for e in fact.contents or () if isinstance(e, int)
        ]
        beyond = max(map(abs, limits), default=0) + 1
        if beyond < min(_FALLING):
            return True
        numbers = [beyond if other is symbol else _EQUAL for other in self.symbols]
        return self._sample(numbers, index, axis) == beyond
