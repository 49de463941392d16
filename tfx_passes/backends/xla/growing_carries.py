"""The ``pad-growing-carries`` pass."""

from dataclasses import dataclass

import tensorflow as tf

from controlflow.tensor_lists.xla_ops import guarded
from tfx_passes.analysis.bounds import Bounds, largest, sliced_from
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.quantities import Measurer, Quantity, combine
from tfx_passes.analysis.shapes import Dim, Shapes, Symbol
from tfx_passes.analysis.trip_counts import Counting
from tfx_passes.ir import Branch, Builder, Loop, Module, Value, loops_in, region_of
from tfx_passes.ir.loop_edits import set_result
from tfx_passes.lowerings.padding import Number, dims_of, fixed, trimmed
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions
from tfx_passes.rules import splice


@dataclass(frozen=True)
class PadGrowingCarries(Pass):
    """Give a fixed shape to loop carries that change size, such as a key-value cache.

        while (k): k = concat(k, x)
        ->    while (b, n): k = concat(b[:n], x); b, n = pad(k), len(k)

    XLA compiles no loop whose shapes change. The bound is derived from the trip count where
    that is possible, and is otherwise `capacity`, which is an error to exceed at run time.
    """

    name = "pad-growing-carries"

    def run(self, module: Module, context: Context) -> None:
        loops = [loop for f in structured_functions(module, context) for loop in loops_in(f)]
        if all(param.shape.is_fully_defined() for loop in loops for param in loop.body.params):
            return
        calls, shapes = CallGraph(module), Shapes(module, stable_carries=True)
        growth, measurer = (
            _Growth(shapes, Counting(shapes, calls), Bounds(shapes, context.capacity)),
            Measurer(calls, replay=True),
        )
        edits = []
        for loop in filter(calls.is_private, loops):
            for slot in range(len(loop.operands)):
                bounds = {axis: growth.bound(loop, slot, axis) for axis in growth.axes(loop, slot)}
                is_guarded = not all(measurer.can(bound, loop.node) for bound in bounds.values())
                if is_guarded and context.capacity is None:
                    context.declined(
                        loop.node,
                        f"its carry {loop.operands[slot].node.name!r} changes size without a "
                        "bound, which XLA cannot compile; give a bound with --capacity=N",
                    )
                elif bounds:
                    sizes = [
                        measurer.build(context.capacity if is_guarded else bound, loop.node)  # type: ignore[arg-type]
                        for bound in bounds.values()
                    ]
                    edits.append((loop, slot, tuple(bounds), sizes, is_guarded))
        for edit in edits:
            _pad(*edit)
        context.changed("carries padded", len(edits))


@dataclass
class _Growth:
    shapes: Shapes
    counting: Counting
    bounds: Bounds

    def _dims(self, loop: Loop, slot: int) -> list[tuple[Dim | None, ...]]:
        """A carry's initial dimensions, those at the top of the body and those at its end."""
        values = loop.operands[slot], loop.body.params[slot], loop.body.results[slot]
        return list(zip(*(self.shapes[value].dims or () for value in values), strict=False))

    def axes(self, loop: Loop, slot: int) -> list[int]:
        """Those that visibly change. XLA itself rejects a change that cannot be seen here."""
        param = loop.body.params[slot]
        return [
            axis
            for axis, (first, before, after) in enumerate(self._dims(loop, slot))
            if isinstance(before, Symbol)
            and before.value is param
            and (self._is_altered(after, loop) or (isinstance(after, int) and after != first))
        ]

    def _sources(self, symbol: Symbol) -> list[Dim | None]:
        if symbol.recipe is not None:
            return [source for fact in symbol.recipe for source in fact.symbols()]
        region = None if symbol.is_entry else region_of(symbol.value.node)
        results = [f.results[symbol.value.index] for f in region.producers] if region else []
        return [dims[symbol.position] for v in results if (dims := self.shapes[v].dims)]

    def _is_altered(self, dim: Dim | None, loop: Loop) -> bool:
        """Whether it comes from a varying size by way of an op that changes sizes.

        That op may have made another carry in an earlier iteration.
        """
        following = dict(zip(loop.body.params, loop.body.results, strict=True))
        pending, seen = [dim], set()
        while pending:
            symbol = pending.pop()
            if isinstance(symbol, Symbol) and symbol.runtime and symbol not in seen:
                if symbol.recipe is not None and not symbol.preserving:
                    return True
                seen.add(symbol)
                pending += self._sources(symbol)
                if symbol.value in following and not symbol.is_entry:
                    dims = self.shapes[following[symbol.value]].dims or ()
                    pending += dims[symbol.position : symbol.position + 1]
        return False

    def bound(self, loop: Loop, slot: int, axis: int) -> Quantity | None:
        first, before, after = self._dims(loop, slot)[axis]
        if (absolute := self.bounds.of_dim(after)) is not None:
            return largest([self.bounds.of_dim(first), absolute, 1])
        increment, start = self._increment(after, before), self.bounds.of_dim(first)
        trips = 0 if increment == 0 else self.counting.most_trips(loop)
        if increment is None or start is None or trips is None:
            return None
        return largest([combine("AddV2", start, combine("Mul", trips, increment)), 1])

    def _increment(self, dim: Dim | None, before: Dim | None) -> Quantity | None:
        """The most by which ``dim`` can exceed ``before``."""
        if dim is before:
            return 0
        if not isinstance(dim, Symbol) or not dim.runtime:
            return dim
        if (source := sliced_from(dim)) is not None:
            return self._increment(source, before)
        node = dim.value.node
        if isinstance(region_of(node), Branch):
            return largest([self._increment(source, before) for source in self._sources(dim)])
        if node.op != "ConcatV2" or dim.recipe is None or dim.preserving:
            return None
        pieces = [fact.dims[dim.position] if fact.dims else None for fact in dim.recipe[:-1]]
        grown = [piece for piece in pieces if self.bounds.of_dim(piece) is None]
        total = self._increment(grown[0], before) if len(grown) == 1 else None
        for added in map(self.bounds.of_dim, pieces):
            if total is not None and added is not None:
                total = combine("AddV2", added, total)
        return total


def _pad(
    loop: Loop, slot: int, axes: tuple[int, ...], sizes: list[Value], is_guarded: bool
) -> None:
    node, shape = loop.node, loop.body.params[slot].shape
    outside = Builder(node.function, node.name)
    padded, lengths = splice(outside, _padded, node.inputs[slot], axes, sizes, is_guarded)
    node.set_input(slot, padded)
    counters = [loop.add_carry(length, tf.TensorShape([])) for length in lengths]

    for values in (loop.cond.params, loop.body.params, node.outputs):
        buffer = values[slot]
        users = set(buffer.users)
        builder = Builder(buffer.node.function, node.name)
        view = splice(builder, _view, buffer, axes, [values[counter] for counter in counters])
        view.shape = shape
        buffer.replace_uses(view, skip=buffer.users.keys() - users)

    operands = loop.body.results[slot], loop.body.params[slot]
    padded, lengths = splice(
        Builder(loop.body, node.name), _padded_like, *operands, axes, is_guarded
    )
    for position, result in zip((slot, *counters), (padded, *lengths), strict=True):
        set_result(loop, position, result)


def _padded(
    tensor: tf.Tensor, axes: tuple[int, ...], sizes: list[Number], is_guarded: bool
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    lengths = [tf.shape(tensor)[axis] for axis in axes]
    if is_guarded:
        lengths = [
            guarded(length, length <= size) for length, size in zip(lengths, sizes, strict=True)
        ]
    padded = fixed(tensor, dict(zip(axes, sizes, strict=True)))
    # The reshape changes nothing, but says what the shape is.
    dims = [sizes[axes.index(a)] if a in axes else dim for a, dim in enumerate(dims_of(tensor))]
    return tf.reshape(padded, dims), lengths


def _padded_like(
    tensor: tf.Tensor, buffer: tf.Tensor, axes: tuple[int, ...], is_guarded: bool
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    return _padded(tensor, axes, [dims_of(buffer)[axis] for axis in axes], is_guarded)


def _view(buffer: tf.Tensor, axes: tuple[int, ...], lengths: list[tf.Tensor]) -> tf.Tensor:
    return trimmed(buffer, dict(zip(axes, lengths, strict=True)))
