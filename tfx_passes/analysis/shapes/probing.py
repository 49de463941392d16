"""Symbolic dimensions through TensorFlow's own shape functions.

A shape function knows numbers, not symbols. So it is called with numbers put in for the
symbols, twice, with different numbers in opposite order. A result that both times equals the
number of one operand dimension is that dimension. One that is a number at all follows from
the operands' shapes alone, and gets a derived symbol. The rest depend on the data.

Only the call without substitutes ever yields a static dimension.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tfx_passes.analysis.shapes.facts import Dim, Entries, Fact, Symbol, SymbolTable
from tfx_passes.ir import Node
from tfx_passes.ir.kernels import Dims, Operand, infer_shapes, public_attrs

# Multiples of 24, so that common splits and strides divide them.
_RISING = [24 * p for p in (5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61)]
_FALLING = [24 * p for p in (167, 163, 157, 151, 149, 139, 137, 131, 127, 113, 109, 107, 103, 101)]
_EQUAL = 120
_PAIR = (_RISING[0], _FALLING[0])


def result_dims(node: Node, operands: Sequence[Fact], symbols: SymbolTable) -> list[Entries | None]:
    """The dimensions of each result, with None where they depend on the data."""
    if node.op == "ResourceGather" and operands[0].store and operands[0].store.items:
        held, indices = operands[0].store.items[0].dims, operands[1].dims
        if held is None or indices is None:
            return [None]
        return [(*indices, *held[node.attrs["batch_dims"] + 1 :])]
    if node.op == "StridedSlice":
        operands = _without_dropped_indices(node, operands)
    return _Probe(node, operands).dims(symbols)


def _without_dropped_indices(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    """The shape of ``x[i, 1:]`` does not depend on ``i``."""
    mask = node.attrs["shrink_axis_mask"]

    def blank(fact: Fact, filler: int) -> Fact:
        if fact.contents is None or not mask:
            return fact
        contents = tuple(filler if mask >> i & 1 else e for i, e in enumerate(fact.contents))
        return Fact(fact.dims, contents)

    return [operands[0], blank(operands[1], 0), blank(operands[2], 1), operands[3]]


class _Probe:
    def __init__(self, node: Node, operands: Sequence[Fact]) -> None:
        self.node, self.op, self.attrs = node, node.op, public_attrs(node.attrs)
        self.dtypes = [value.dtype for value in node.inputs]
        self.operands = tuple(Fact(f.dims, f.contents, f.constant) for f in operands)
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

    def dims(self, table: SymbolTable) -> list[Entries | None]:
        static = self.run({})
        if static is None:
            return [None] * len(self.node.outputs)
        if not 0 < len(self.symbols) <= len(_FALLING) or all(None not in (d or ()) for d in static):
            return list(static)
        return [
            dims and tuple(self._resolve(index, axis, table) if dim is None else dim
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

    def _resolve(self, index: int, axis: int, table: SymbolTable) -> Dim | None:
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
        value, computation = self.node.outputs[index], (self.op, self.attrs)
        recipe = self._without_idle_symbols(index, axis, equal)
        return table.derived(value, False, axis, computation, recipe, equal == _EQUAL)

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
