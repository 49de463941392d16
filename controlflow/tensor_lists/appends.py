"""The ``appends-to-lists`` pass."""

from dataclasses import dataclass

import tensorflow as tf

from controlflow.optimize.counted import Trips
from controlflow.optimize.region_pass import Analyses, RegionPass, is_plain
from controlflow.tensor_lists.streams import is_short, readers_of, size_of_row
from tfx_passes.analysis.quantities import Measurer
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Builder, Loop, Node
from tfx_passes.ir.loop_edits import set_result
from tfx_passes.ops.slices import subscripts
from tfx_passes.rewriting.context import Context
from tfx_passes.rules import splice


@dataclass(frozen=True)
class AppendsToLists(RegionPass[Loop]):
    """Collect in a list what a loop appends to a tensor, where it reads only that tensor's end.

        for t: k = concat(k, f(k[-4:]))    ->    for t: y = f(w); w = concat(w, y)[-4:]; push(l, y)
                                                 k = concat(k, *l)

    Each append copies the whole tensor, so such a loop takes quadratic time. After this pass and
    `lower-tensor-lists` it is near-linear. A loop that reads all of the tensor in each step, as
    full attention does, is quadratic by its maths and stays as it is.
    """

    name = "appends-to-lists"

    def looks_at(self, loop: Loop) -> bool:
        return any(_append(loop, slot) for slot in range(len(loop.operands)))

    def rewrite(self, loop: Loop, analyses: Analyses, context: Context) -> None:
        trips, shapes = Trips(loop, analyses), analyses.shapes
        for slot in range(len(loop.operands)) if trips.is_pure and not is_short(trips) else ():
            if not (append := _append(loop, slot)):
                continue
            _, piece, number = append.inputs
            dims, axis = shapes[piece].dims, shapes[number].scalar
            if not dims or not isinstance(axis, int):
                continue
            axis %= len(dims)
            if loop.body.params[slot].shape[axis] is not None:
                continue
            readers = readers_of(loop.body.params[slot]) + readers_of(append.output)
            lengths = [_length_read(node, axis, shapes) for node in readers if node is not append]
            is_regular = all(Measurer(analyses.calls, False).can(dim, loop.node) for dim in dims)
            if None in lengths:
                context.declined(append, "each step reads more than the end of this tensor")
            elif not (is_regular or size_of_row(dims[:axis] + dims[axis + 1 :])):
                context.declined(append, "the sizes of what is appended are not known ahead")
            else:
                _collect(loop, slot, axis, max(filter(None, lengths), default=1))
                context.changed("appends collected in lists")
                return


def _append(loop: Loop, slot: int) -> Node | None:
    param, result = loop.body.params[slot], loop.body.results[slot].source()
    append = result.node
    if append.op != "ConcatV2" or len(append.inputs) != 3 or not is_plain(append):
        return None
    returned = [value for value in loop.body.results if value.source() in (param, result)]
    is_seen = len(returned) > 1 or readers_of(loop.cond.params[slot])
    is_own = [value.source() is param for value in append.inputs[:2]] == [True, False]
    return append if is_own and not is_seen and param.shape.rank else None


def _length_read(node: Node, axis: int, shapes: Shapes) -> int | None:
    """How far from the end of ``axis`` the node reads; None if it may see more than the end."""
    taken = subscripts(node, shapes) if node.op == "StridedSlice" and is_plain(node) else None
    part = taken and taken[axis].part
    if not part or part.step < 0 or (part.start or 0) >= 0:
        return None
    return -part.start if part.stop is None or part.stop < 0 else None


def _collect(loop: Loop, slot: int, axis: int, length: int) -> None:
    """The slot keeps only the last ``length`` entries."""
    initial, output, grown = loop.operands[slot], loop.node.outputs[slot], loop.body.results[slot]
    piece, rank = grown.source().node.inputs[1], loop.body.params[slot].shape.rank
    order = (axis, *range(axis), *range(axis + 1, rank))
    outside, inside = Builder(loop.node.function, loop.node.name), Builder(loop.body, "appended")
    empty = splice(outside, _no_pieces, rank, piece.dtype)
    pieces = loop.add_carry(empty, empty.shape)
    set_result(loop, pieces, splice(inside, _push, loop.body.params[pieces], piece, order))
    whole = splice(outside, _joined, initial, loop.node.outputs[pieces], order, piece.shape)
    whole.shape = output.shape
    output.replace_uses(whole)
    loop.node.set_input(slot, splice(outside, _end, initial, axis, length))
    set_result(loop, slot, splice(inside, _end, grown, axis, length))


def _end(x: tf.Tensor, axis: int, length: int) -> tf.Tensor:
    return x[(*[slice(None)] * axis, slice(-length, None))]


def _no_pieces(rank: int, dtype: tf.DType) -> tf.Tensor:
    shape = tf.constant([-1] * rank)
    return tf.raw_ops.EmptyTensorList(element_shape=shape, max_num_elements=-1, element_dtype=dtype)


def _turned(x: tf.Tensor, order: tuple[int, ...]) -> tf.Tensor:
    return tf.transpose(x, order) if order != tuple(sorted(order)) else x


def _push(pieces: tf.Tensor, piece: tf.Tensor, order: tuple[int, ...]) -> tf.Tensor:
    return tf.raw_ops.TensorListPushBack(input_handle=pieces, tensor=_turned(piece, order))


def _joined(
    initial: tf.Tensor, pieces: tf.Tensor, order: tuple[int, ...], shape: tf.TensorShape
) -> tf.Tensor:
    known = shape.with_rank(len(order))
    widths = [known[axis] or tf.shape(initial)[axis] for axis in order[1:]]
    rows, _ = tf.raw_ops.TensorListConcatV2(
        input_handle=pieces,
        element_shape=tf.stack([-1, *widths]),
        leading_dims=tf.zeros([0], tf.int64),
        element_dtype=initial.dtype,
    )
    rows.set_shape([None, *(known[axis] for axis in order[1:])])
    return tf.concat([initial, _turned(rows, tuple(map(order.index, range(len(order)))))], order[0])
