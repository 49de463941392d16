"""The ``carry-recent-elements`` pass."""

from dataclasses import dataclass

import tensorflow as tf

from controlflow.optimize.counted import Trips
from controlflow.optimize.region_pass import Analyses, RegionPass, is_plain
from controlflow.tensor_lists.streams import is_short, readers_of
from tfx_passes.ir import Builder, Loop, Node, Value
from tfx_passes.ir.loop_edits import set_result
from tfx_passes.rewriting.context import Context
from tfx_passes.rules import splice

_FURTHEST = 8


@dataclass(frozen=True)
class CarryRecentElements(RegionPass[Loop]):
    """Hand the last few elements of a list from step to step, where a loop reads what it wrote.

        for i: l[i] = f(l[i - 1])    ->    x = l[start - 1]; for i: x = f(x); l[i] = x

    The loop then only writes the list, which `lower-tensor-lists` can do in near-linear time. Each
    read must be a fixed number of places from the write, and at most 8 behind it.
    """

    name = "carry-recent-elements"

    def looks_at(self, loop: Loop) -> bool:
        return any(_reads_and_write(loop, slot) for slot in range(len(loop.operands)))

    def rewrite(self, loop: Loop, analyses: Analyses, context: Context) -> None:
        trips = Trips(loop, analyses)
        for slot in range(len(loop.operands)) if trips.is_pure and not is_short(trips) else ():
            if not (found := _reads_and_write(loop, slot)):
                continue
            reads, write = found
            counter, offset = analyses.counting.split_offset(write.inputs[1])
            is_carry = counter in loop.body.params
            step = is_carry and analyses.counting.step(loop, loop.body.params.index(counter))
            places = [analyses.counting.split_offset(read.inputs[1]) for read in reads]
            distances = [(offset - own) * (step or 0) for _, own in places]
            if (
                step not in (1, -1)
                or {base for base, _ in places} != {counter}
                or max(distances) > _FURTHEST
            ):
                context.declined(write, "the loop reads this list at other places than its latest")
            elif (
                not all(read.inputs[2].constant() for read in reads)
                or write.inputs[2].shape.rank is None
            ):
                context.declined(write, "the shape of this list's elements is not known")
            else:
                outside = Builder(loop.node.function, loop.node.name)
                first = loop.operands[loop.body.params.index(counter)]
                start = outside.op("AddV2", first, outside.constant(offset))
                _carry(trips, slot, write, dict(zip(reads, distances, strict=True)), start, step)
                context.changed("reads of a list taken out", len(reads))
                return


def _reads_and_write(loop: Loop, slot: int) -> tuple[list[Node], Node] | None:
    """If a step does nothing else with the list in ``slot``."""
    param, write = loop.body.params[slot], loop.body.results[slot].source().node
    if write.op != "TensorListSetItem" or write.inputs[0].source() is not param:
        return None
    reads = [node for node in readers_of(param) + readers_of(write.output) if node is not write]
    are_reads = all(node.op == "TensorListGetItem" and is_plain(node) for node in reads)
    is_simple = is_plain(write) and write.inputs[2].dtype is not tf.variant
    return (reads, write) if reads and are_reads and is_simple else None


def _carry(
    trips: Trips, slot: int, write: Node, distances: dict[Node, int], start: Value, step: int
) -> None:
    """``start`` is the place of the first write."""
    loop, initial = trips.loop, trips.loop.operands[slot]
    furthest = max(distances, key=distances.__getitem__)
    shape = write.inputs[2].shape
    for read in distances:
        if read.output.shape.rank == shape.rank:
            shape = shape.most_specific_compatible_shape(read.output.shape)
    outside = Builder(loop.node.function, loop.node.name, controls=loop.node.controls)
    declared = outside.constant(furthest.inputs[2].constant())
    recent = [write.inputs[2]]  # By their distance from the write.
    for distance in range(1, distances[furthest] + 1):
        operands = trips.build_runs(), initial, start, -step * distance, declared
        first = splice(outside, _element_before, *operands, recent[0].dtype, shape)
        carry = loop.add_carry(first, shape)
        set_result(loop, carry, recent[-1])
        recent.append(loop.body.params[carry])
    untouched = loop.body.params[loop.capture(initial)]
    for read, distance in distances.items():
        if distance > 0 or (distance == 0 and read.inputs[0].source() is write.output):
            read.become("Identity", [recent[distance]], {"T": read.output.dtype})
        else:
            read.set_input(0, untouched)


def _element_before(
    runs: tf.Tensor,
    elements: tf.Tensor,
    start: tf.Tensor,
    offset: int,
    declared: tf.Tensor,
    dtype: tf.DType,
    shape: tf.TensorShape,
) -> tf.Tensor:
    """A loop that does not run reads nothing, so its list need not have that element."""

    def read() -> tf.Tensor:
        element = tf.raw_ops.TensorListGetItem(
            input_handle=elements, index=start + offset, element_shape=declared, element_dtype=dtype
        )
        element.set_shape(shape)
        return element

    return tf.cond(runs, read, lambda: tf.zeros([size or 0 for size in shape], dtype))
