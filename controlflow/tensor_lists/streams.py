"""Loops that only add one element to a list in each iteration.

A dense write copies the whole buffer, so such a loop would take quadratic time. Instead the list
is taken out of the loop, the loop collects the elements in a cheaper way, and they are written
all at once afterwards.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from controlflow.optimize.counted import Trips
from controlflow.tensor_lists.bounds import grows
from controlflow.tensor_lists.dense import LIST_OF_ROWS, WRITE_ROWS
from controlflow.tensor_lists.layout import Consumer
from controlflow.tensor_lists.planning import Plan
from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.quantities import Measurer
from tfx_passes.analysis.shapes import Fact, Shapes
from tfx_passes.analysis.shapes.facts import Entries
from tfx_passes.analysis.trip_counts import Counting
from tfx_passes.ir import Builder, Loop, Node, Value, region_of
from tfx_passes.ir.loop_edits import add_counter
from tfx_passes.ops.lists import BLANK_LISTS, ELEMENT_OPERAND, LIST_CONCATS
from tfx_passes.rules import splice

# Up to these sizes, writing into the whole buffer beat nested loops in LiteRT.
_SHORT_BYTES = 128 * 1024
_SHORT_TRIPS = 16


@dataclass
class Stream:
    """The elements of one list, as a loop gives them.

    Lists are lowered before the elements are collected, and that replaces values. So each value
    is held through an Identity, which ``take`` dissolves.
    """

    element: Node  # In the body.
    count: Node | None  # None if the elements are joined along their first axis, not stacked.
    dims: Node | None  # The element's shape, if it is known before the loop.
    rows: Node  # A stand-in for the result.
    shape: tf.TensorShape

    def finish(self, rows: Value) -> None:
        self.rows.replace_with([rows])
        for holder in (self.element, self.count, self.dims):
            if holder:
                holder.replace_with(holder.inputs)


@dataclass
class Candidate:
    plan: Plan
    loop: Loop
    param: Value
    write: Node
    # The carry that counts the position, the position's offset from it, and its step.
    counter: tuple[Value, int, int] | None
    element: Fact
    knows_dims: bool
    fills_list: bool
    join: Node | None = None  # The concatenation that is all that reads elements of varying length.


@dataclass
class StreamFinder:
    consumer: Consumer
    shapes: Shapes
    counting: Counting
    measurer: Measurer
    effects: Effects

    def candidates(self, plan: Plan) -> Iterator[Candidate]:
        for output in plan.family.values:
            loop = region_of(output.node)
            if isinstance(loop, Loop) and (candidate := self._candidate(plan, loop, output.index)):
                yield candidate

    def _candidate(self, plan: Plan, loop: Loop, slot: int) -> Candidate | None:
        param, write = loop.body.params[slot], _only_write(loop, slot)
        if write is None or not self._can_restart(loop) or self._is_short(plan, loop):
            return None
        others = set(readers_of(param)) - {write}
        appends = write.op == "TensorListPushBack" or (
            grows(write) and write.inputs[1].source().node in others
        )
        counter = None if appends else self._counter(loop, write.inputs[1])
        if any(node.op != "TensorListLength" for node in others) or not (appends or counter):
            return None
        element = self.shapes[write.inputs[ELEMENT_OPERAND[write.op]]]
        if element.dims is None or (others and not appends):
            return None
        knows_dims = all(self.measurer.can(dim, loop.node) for dim in element.dims)
        fills_list = counter is not None and self._fills(loop, slot, counter)
        if not knows_dims and element.dims and size_of_row(element.dims[1:]):
            join = _only_join(loop.node.outputs[slot])
            if join and (fills_list or self._starts_empty(loop, slot, counter, write)):
                return Candidate(plan, loop, param, write, counter, element, False, True, join)
        if knows_dims or self._is_regular(plan, loop.node.outputs[slot], element.dims):
            return Candidate(plan, loop, param, write, counter, element, knows_dims, fills_list)
        return None

    def _fills(self, loop: Loop, slot: int, counter: tuple[Value, int, int]) -> bool:
        """Whether the loop is known to write every element, and no more."""
        store, trips = self.shapes[loop.operands[slot]].store, self.counting.exact_trips(loop)
        starts_at_zero = self.counting.counts_from_zero(loop, loop.body.params.index(counter[0]))
        return bool(
            store
            and trips is not None
            and store.length == trips
            and starts_at_zero
            and not counter[1]
        )

    def _starts_empty(
        self, loop: Loop, slot: int, counter: tuple[Value, int, int] | None, write: Node
    ) -> bool:
        """Whether the list grows from nothing, by one element in each iteration."""
        store = self.shapes[loop.operands[slot]].store
        if not (store and store.length == 0 and grows(write)):
            return False
        if counter is None:
            return readers_of(loop.body.params[slot]) == [write]
        return not counter[1] and self.counting.counts_from_zero(
            loop, loop.body.params.index(counter[0])
        )

    def _can_restart(self, loop: Loop) -> bool:
        effect, (result,) = self.effects.of_function(loop.cond), loop.cond.results
        return result.spec == (tf.bool, []) and not effect.must_run and not effect.varies

    def _is_regular(self, plan: Plan, output: Value, dims: Entries) -> bool:
        """Whether the elements have one shape, though it is not known before the loop."""
        # If the loop does not run, the rows have no width, and only padding can take that.
        if not all(isinstance(d, int) or a in plan.layout.ragged for a, d in enumerate(dims)):
            return False
        store = self.shapes[output].store
        if store and store.items and None not in (store.items[0].dims or [None]):
            return True
        # Stacking would fail if they differed.
        is_returned = any(value.source() is output for value in output.node.function.results)
        return {node.op for node in readers_of(output)} == {"TensorListStack"} and not is_returned

    def _counter(self, loop: Loop, index: Value) -> tuple[Value, int, int] | None:
        base, offset = self.counting.split_offset(index)
        step = (
            self.counting.step(loop, loop.body.params.index(base))
            if base in loop.body.params
            else None
        )
        return (base, offset, step) if step in (1, -1) else None

    def _is_short(self, plan: Plan, loop: Loop) -> bool:
        lengths = {
            store.length if (store := self.shapes[v].store) else None for v in plan.family.values
        }
        length, element = lengths.pop(), plan.layout.element
        if self.consumer.collects_by != "tiles" or lengths or not isinstance(length, int):
            return False
        is_small = (
            element.is_fully_defined()
            and length * row_bytes(element, plan.layout.dtype) <= _SHORT_BYTES
        )
        return not plan.layout.ragged and (length <= _SHORT_TRIPS or is_small)

    def measure(self, candidate: Candidate) -> Value | None:
        """The element's dimensions, before the loop. Call this before anything is detached."""
        dims = candidate.element.dims or ()
        return self.measurer.vector(dims, candidate.loop.node) if candidate.knows_dims else None


def _only_join(output: Value) -> Node | None:
    readers = readers_of(output)
    is_returned = any(value.source() is output for value in output.node.function.results)
    if is_returned or len(readers) != 1 or readers[0].op not in LIST_CONCATS:
        return None
    return None if readers[0].outputs[1].users else readers[0]


def _only_write(loop: Loop, slot: int) -> Node | None:
    """The op that makes the next iteration's list from this one's, if no one else sees either."""
    param, result = loop.body.params[slot], loop.body.results[slot].source()
    write = result.node
    if write.op not in ELEMENT_OPERAND or write.inputs[0].source() is not param:
        return None
    returned = [value for value in loop.body.results if value.source() in (param, result)]
    is_seen = len(returned) > 1 or readers_of(result) or readers_of(loop.cond.params[slot])
    return None if is_seen else write


def is_short(trips: Trips) -> bool:
    """Whether the loop is better off copying what it has collected in each iteration."""
    return trips.static is not None and trips.static <= _SHORT_TRIPS


def size_of_row(dims: Entries) -> int:
    """Zero unless all are fixed."""
    return math.prod(dim if isinstance(dim, int) else 0 for dim in dims)


def row_bytes(shape: tf.TensorShape, dtype: tf.DType) -> int:
    """A guess, where a dimension is unknown."""
    return math.prod(8 if dim is None else dim for dim in shape) * (dtype.size or 16)


def readers_of(value: Value) -> list[Node]:
    """The users, looking through Identity; returning a value is no use."""
    found, pending = [], [value]
    while pending:
        for user in pending.pop().users:
            if user.op == "Identity":
                pending.append(user.output)
            elif user is not user.function.exit:
                found.append(user)
    return found


def detach(candidate: Candidate, dims: Value | None) -> Stream:
    """Take the list out of the loop, and write the loop's elements to it afterwards."""
    loop, write, family = candidate.loop, candidate.write, candidate.plan.family
    slot, shape = loop.body.params.index(candidate.param), candidate.element.shape
    initial, output = loop.node.inputs[slot], loop.node.outputs[slot]
    outside = Builder(loop.node.function, loop.node.name)
    if candidate.join:
        return _detach_joined(candidate, candidate.join, outside)
    counter, offset, step = candidate.counter or (_count_length(candidate, initial, outside), 0, 1)
    position = loop.body.params.index(counter)
    first, last = loop.node.inputs[position], loop.node.outputs[position]

    may_grow = grows(write)
    starts_empty = candidate.counter is None and initial.source().node.op == "EmptyTensorList"
    fills_list = candidate.fills_list or starts_empty
    element = Builder.replacing(write).identity(write.inputs[ELEMENT_OPERAND[write.op]])
    write.replace_with(write.inputs[:1])
    dtype, rows_shape = candidate.plan.layout.dtype, tf.TensorShape([None]).concatenate(shape)
    stand_in = outside.op("Placeholder", dtype=dtype, shape=rows_shape)
    count, start, rows = splice(outside, _written_range, first, last, offset, step, stand_in)

    maker = initial.source().node
    if maker.op in BLANK_LISTS and not maker.controls:
        length = maker.inputs[1] if maker.op == "TensorListReserve" else outside.constant(0)
        op, operands = LIST_OF_ROWS, [maker.inputs[0], length, start, rows]
    else:
        op, operands = WRITE_ROWS, [initial, start, rows]
    attrs = {"resize_if_index_out_of_bounds": may_grow, "fills_list": fills_list}
    written = loop.node.function.add_node(op, operands, [output.spec], attrs, write.name)
    output.replace_uses(written.output)
    family.nodes = [*(node for node in family.nodes if node in node.function.nodes), written]
    family.values.append(written.output)
    holders = [outside.identity(value).node if value else None for value in (count, dims)]
    return Stream(element.node, holders[0], holders[1], stand_in.node, shape)


def _detach_joined(candidate: Candidate, join: Node, outside: Builder) -> Stream:
    write, family, shape = candidate.write, candidate.plan.family, candidate.element.shape
    element = Builder.replacing(write).identity(write.inputs[ELEMENT_OPERAND[write.op]])
    write.replace_with(write.inputs[:1])
    stand_in = outside.op("Placeholder", dtype=element.dtype, shape=shape)
    join.outputs[0].replace_uses(stand_in)
    join.retire()
    family.nodes = [node for node in family.nodes if node not in (write, join)]
    return Stream(element.node, None, None, stand_in.node, shape)


def _count_length(candidate: Candidate, initial: Value, outside: Builder) -> Value:
    """Keep the length of a list that is appended to in a counter."""
    loop = candidate.loop
    if initial.source().node.op == "EmptyTensorList":
        length = outside.constant(0)
    else:
        length = outside.op("TensorListLength", initial)
        candidate.plan.family.nodes.append(length.node)
    counter = loop.body.params[add_counter(loop, length)]
    for node in readers_of(candidate.param):
        if node.op == "TensorListLength":
            node.replace_with([counter])
    return counter


def _written_range(
    first: tf.Tensor, last: tf.Tensor, offset: int, step: int, rows: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """How many elements were written, the lowest position, and the elements in list order."""
    count = last - first if step > 0 else first - last
    known = tf.get_static_value(first)
    if step > 0 and known is not None and known + offset == 0:
        return count, tf.constant(0), rows
    lowest = first + offset if step > 0 else last + (offset + 1)
    return count, tf.where(count > 0, lowest, 0), rows if step > 0 else tf.reverse(rows, [0])
