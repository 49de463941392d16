"""What shape inference knows of a value, and how two such facts combine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from tfx_passes.ir import Tensor, Value
from tfx_passes.ir.attrs import UNKNOWN_SHAPE, shape_of

# Longer integer vectors are data, not shapes.
MAX_CONTENTS = 8


@dataclass(frozen=True, eq=False)
class Symbol:
    """An integer known only at run time: a dimension of ``value``, or one of its entries.

    Symbols are compared by identity. The same symbol is the same number, within one run of the
    region that ``depth`` counts to (0 is an entry function).
    """

    value: Value
    is_entry: bool
    position: int
    depth: int
    # XLA cannot know it while compiling: it depends on a loop, a variable or a tensor's values.
    runtime: bool
    # If set, running the producer of `value` on any operands like these gives the same number.
    recipe: tuple[Fact, ...] | None = None
    # The recipe gives n if all its symbols are n, as broadcasting does and concatenation does not.
    preserving: bool = False

    def __repr__(self) -> str:
        return f"{'' if self.is_entry else 'shape of '}{self.value.name}[{self.position}]"


Dim = int | Symbol
# None stands for "differs from one element, branch or iteration to the next".
Entries = tuple[Dim | None, ...]


class Store(NamedTuple):
    """What a list, an optional, a batch of lists or a variable holds."""

    # One fact for all of a list's elements, or one for each component. Empty before any write.
    items: tuple[Fact, ...] = ()
    length: Dim | None = None
    has_unset: bool = False
    # The `element_shape` operand that the list was made with.
    declared: Fact | None = None


class Fact(NamedTuple):
    """The facts of a value have no None among their entries; those inside a store may."""

    dims: Entries | None = None
    # The entries of a short integer vector, or the one entry of an integer scalar.
    contents: Entries | None = None
    constant: Tensor | None = None
    runtime: bool = True  # As for Symbol, of the tensor's values.
    store: Store | None = None

    @property
    def shape(self) -> tf.TensorShape:
        return UNKNOWN_SHAPE if self.dims is None else shape_of(static(self.dims))

    @property
    def scalar(self) -> Dim | None:
        return self.contents[0] if self.contents and self.dims == () else None

    def symbols(self) -> Iterator[Symbol]:
        for entry in (*(self.dims or ()), *(self.contents or ())):
            if isinstance(entry, Symbol):
                yield entry


UNKNOWN = Fact()


def static(entries: Iterable[Dim | None]) -> tuple[int | None, ...]:
    return tuple(entry if isinstance(entry, int) else None for entry in entries)


def of_shape(shape: tf.TensorShape) -> Fact:
    return UNKNOWN if shape.rank is None else Fact(tuple(shape.as_list()))


def _join_entries(a: Entries | None, b: Entries | None) -> Entries | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def join(a: Fact, b: Fact) -> Fact:
    """What holds of a value that may be either."""
    constant = a.constant if a.constant == b.constant else None
    dims = _join_entries(a.dims, b.dims)
    contents = _join_entries(a.contents, b.contents) if a.dims == b.dims else None
    store = join_stores(a.store, b.store) if a.store is not None and b.store is not None else None
    return Fact(dims, contents, constant, constant is None, store)


def join_stores(a: Store, b: Store) -> Store | None:
    if a.items and b.items and len(a.items) != len(b.items):
        return None
    items = tuple(map(join, a.items, b.items)) if a.items and b.items else a.items or b.items
    declared = join(a.declared, b.declared) if a.declared and b.declared else None
    length = a.length if a.length == b.length else None
    return Store(items, length, a.has_unset or b.has_unset, declared)


def outside(fact: Fact, depth: int) -> Fact:
    """``fact`` without the symbols that exist only in regions deeper than ``depth``."""

    def visible(entry: Dim | None) -> Dim | None:
        return None if isinstance(entry, Symbol) and entry.depth > depth else entry

    def scrub(entries: Entries | None) -> Entries | None:
        return None if entries is None else tuple(map(visible, entries))

    store = fact.store
    if store is not None:
        store = Store(
            tuple(outside(item, depth) for item in store.items),
            visible(store.length),
            store.has_unset,
            store.declared and outside(store.declared, depth),
        )
    return fact._replace(dims=scrub(fact.dims), contents=scrub(fact.contents), store=store)


class SymbolTable:
    """Makes each symbol once, so that going round a loop again finds the same ones."""

    def __init__(self) -> None:
        self._symbols: dict[object, Symbol] = {}

    def fresh(
        self, value: Value, is_entry: bool, position: int, depth: int, runtime: bool
    ) -> Symbol:
        key = (value, is_entry, position, depth, runtime)
        if key not in self._symbols:
            self._symbols[key] = Symbol(*key)
        return self._symbols[key]

    def derived(
        self,
        value: Value,
        is_entry: bool,
        position: int,
        computation: object,
        recipe: tuple[Fact, ...],
        preserving: bool = False,
    ) -> Symbol:
        """The same ``computation`` on like operands gives the same symbol, wherever it stands."""
        key = (computation, value.index, is_entry, position, recipe)
        if key not in self._symbols:
            sources = [symbol for fact in recipe for symbol in fact.symbols()]
            depth = max((symbol.depth for symbol in sources), default=0)
            runtime = any(symbol.runtime for symbol in sources)
            self._symbols[key] = Symbol(
                value, is_entry, position, depth, runtime, recipe, preserving
            )
        return self._symbols[key]

    def complete(self, value: Value, fact: Fact, depth: int, given: bool = False) -> Fact:
        """Add what ``value`` declares, and a new symbol for each entry still unknown.

        ``given`` is for the inputs of a model, whose dimensions XLA knows while compiling.
        """
        dims, declared = fact.dims, value.shape
        if value.dtype is tf.resource:
            held = tuple(of_shape(shape) for _, shape in value.handle_data)
            return Fact((), store=Store(held) if held else fact.store)
        if declared.rank is not None:
            sizes = declared.as_list()
            if None in sizes and dims is not None and len(dims) == len(sizes):
                sizes = [b if a is None else a for a, b in zip(sizes, dims, strict=True)]
            dims = tuple(sizes)
        if dims is None:
            return fact._replace(contents=None)
        if None in dims:
            dims = tuple(
                self.fresh(value, False, axis, depth, not given) if dim is None else dim
                for axis, dim in enumerate(dims)
            )
        count = 1 if dims == () else dims[0] if len(dims) == 1 else None
        if value.dtype not in INDEX_TYPES or not isinstance(count, int) or count > MAX_CONTENTS:
            return Fact(dims, None, fact.constant, fact.runtime or _any_runtime(dims), fact.store)
        entries = fact.contents if fact.contents and len(fact.contents) == count else [None] * count
        contents = tuple(
            self.fresh(value, True, position, depth, fact.runtime) if entry is None else entry
            for position, entry in enumerate(entries)
        )
        return Fact(dims, contents, fact.constant, _any_runtime(contents), fact.store)


def _any_runtime(entries: Entries) -> bool:
    return any(isinstance(entry, Symbol) and entry.runtime for entry in entries)


INDEX_TYPES = frozenset({tf.int32, tf.int64})
