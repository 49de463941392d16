"""The ``bound-ranges`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from controlflow.tensor_lists.xla_ops import guarded
from tfx_passes.analysis.bounds import Bounds
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.quantities import Measurer, Quantity, combine
from tfx_passes.analysis.shapes import Shapes, Symbol
from tfx_passes.analysis.trip_counts import Counting
from tfx_passes.backends.xla.padding import is_padded
from tfx_passes.ir import Loop, Node, Value, region_of
from tfx_passes.ir.kernels import public_attrs
from tfx_passes.lowerings.padding import opaque
from tfx_passes.lowerings.tensors import positions_in, positions_where, rank, same_op, sizes
from tfx_passes.ops import traits
from tfx_passes.ops.operands import NOT_COMPUTED_EARLY
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass, has_op
from tfx_passes.rewriting.patterns import Op
from tfx_passes.rules import replace_by_rule

# For each op, the operand that says how large its result is.
_SIZE_OPERAND = {
    "Fill": 0,
    **dict.fromkeys(("Bincount", "DenseBincount", "Range", "SparseToDense", "Tile"), 1),
    **dict.fromkeys(("ScatterNd", *traits.UNSORTED_SEGMENTS), 2),
}


@dataclass(frozen=True)
class BoundRanges(RulePass):
    """Give XLA a bound for a range, or another size, that a loop or the data decides.

        range(n), with n counted by a loop     ->    range(bound)[:n]
        segment_sum(x, ids, max(ids[mask]))    ->    segment_sum(x, ids, bound)[:n]

    Ragged and sparse tensors are full of such sizes. The bound is derived from trip counts and
    shapes where that is possible, and is otherwise `capacity`, which is an error to exceed at run
    time.
    """

    name = "bound-ranges"
    users_first = True  # So that the operands of each node are still those that were analysed.

    def rules(self, context: Context) -> Iterator[Rule]:
        if not has_op(context.module, _SIZE_OPERAND):
            return
        sizes = _Sizes(Shapes(context.module, stable_carries=True), context.calls, context.capacity)
        unbounded = Op(_SIZE_OPERAND, where=sizes.unbounded)
        yield Rule(unbounded, sizes.bound, "ranges bounded", if_protected="skip")


class _Sizes:
    def __init__(self, shapes: Shapes, calls: CallGraph, capacity: int | None) -> None:
        self._shapes, self._calls, self._capacity = shapes, calls, capacity
        self._counting, self._bounds = Counting(shapes, calls), Bounds(shapes, capacity)
        self._measurer = Measurer(calls, replay=True)

    def unbounded(self, node: Node) -> dict[int, Symbol]:
        """By the axis of the result, the sizes for which XLA finds no bound."""
        if node.op == "Range" and self._counting.exact(node.inputs[2]) != 1:
            return {}
        operand = node.inputs[_SIZE_OPERAND[node.op]]
        entries = (self._is_hidden(operand) and self._shapes[operand].contents) or ()
        return {
            axis: entry
            for axis, entry in enumerate(entries)
            if isinstance(entry, Symbol) and entry.is_entry and self._is_hidden(entry.value)
        }

    def _is_hidden(self, size: Value) -> bool:
        """XLA follows a size back to shapes and inputs, but not through loops, scans or padding."""
        pending, seen = [size], {size}
        while pending:
            value = pending.pop()
            node, fact = value.node, self._shapes[value]
            if not fact.runtime or node.op in traits.SHAPE_QUERIES:
                continue
            is_param = node not in node.function.nodes
            region = self._calls.parent(node.function) if is_param else region_of(node)
            sources = node.inputs
            if region and is_param:
                slot = node.function.params.index(value)
                sources = [region.operands[slot]]
                if isinstance(region, Loop) and region.is_invariant(slot):
                    region = None
            is_late = isinstance(region, Loop) or node.op in NOT_COMPUTED_EARLY
            if is_late or any(map(is_padded, fact.dims or ())):
                return True
            pending += [source for source in sources if source not in seen]
            seen.update(sources)
        return False

    def _most(self, node: Node, size: Symbol) -> Quantity | None:
        is_scalar = self._shapes[size.value].dims == ()
        most = self._counting.most(size.value) if is_scalar else None
        if most is None:
            most = self._bounds.of_dim(size)
        start = self._counting.exact(node.inputs[0]) if node.op == "Range" else 0
        return None if most is None or start is None else combine("Sub", most, start)

    def bound(self, node: Node, context: Context) -> bool:
        limits = {axis: self._most(node, size) for axis, size in self.unbounded(node).items()}
        derived = {
            axis: combine("Maximum", limit, 1)
            for axis, limit in limits.items()
            if limit is not None and self._measurer.can(limit, node)
        }
        if self._capacity is None and len(derived) < len(limits):
            raise DeclineError(
                "its length has no bound, which XLA cannot compile; give one with --capacity=N"
            )
        bounds = [
            (
                axis,
                self._measurer.build(derived.get(axis, self._capacity or 0), node),
                axis in derived,
            )
            for axis in limits
        ]
        replace_by_rule(node, _made_large_and_cut, node.op, public_attrs(node.attrs), bounds)
        return True


def _made_large_and_cut(*arguments: Any) -> tf.Tensor:
    *operands, op, attrs, bounds = arguments
    slot = _SIZE_OPERAND[op]
    wanted = operands[slot] - operands[0] if op == "Range" else operands[slot]
    numbers, counts = tf.unstack(tf.reshape(tf.cast(wanted, tf.int32), [-1])), {}
    for axis, bound, is_derived in bounds:
        count, numbers[axis] = tf.maximum(numbers[axis], 0), bound
        counts[axis] = count if is_derived else guarded(count, count <= bound)
    if op == "Range":
        whole = operands[0] + tf.cast(tf.range(numbers[0]), wanted.dtype)
    else:
        operands[slot] = tf.cast(tf.stack(numbers) if rank(wanted) else numbers[0], wanted.dtype)
        (whole,) = same_op(op, attrs, operands)
    for axis, count in counts.items():
        length = count * sizes(operands[0])[axis] if op == "Tile" else count
        along = rank(whole) - 1 if "Bincount" in op else axis
        # The end of a slice would make XLA compile again for each value of the model's inputs.
        kept = positions_where(positions_in(whole, along) < opaque(length))
        whole = tf.gather(whole, kept, axis=along)
    return whole
