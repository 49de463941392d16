"""The ``fuse-lstm`` pass."""

from dataclasses import dataclass

import tensorflow as tf

from controlflow.optimize.counted import Trips
from controlflow.optimize.lstm.cells import Block, Cell, Matcher, NoCellError, endings
from controlflow.optimize.lstm.kernel import run_lstm
from controlflow.optimize.region_pass import Analyses, RegionPass, is_plain
from controlflow.optimize.step_work import StepWork
from controlflow.optimize.vectorize_maps import filled_list, replace_list
from tfx_passes.ir import Builder, Loop, Module, Value
from tfx_passes.rewriting.context import Context
from tfx_passes.rules import splice

_LIMITS = (
    "the fused LSTM op has no second-order gradient and no XLA kernel, and holds the gates of all "
    "steps in memory"
)


@dataclass(frozen=True)
class FuseLstm(RegionPass[Loop]):
    """Run an LSTM as one `BlockLSTMV2` op.

        for t: h, c = lstm_cell(x[t], h, c)    ->    hs, cs = block_lstm(x, h, c)

    The cell is found by its dataflow: in float32, with the usual activations, and its weights
    joined or cut in any way. What else the loop does stays, and reads the states from the op. A
    masked cell is declined. First-order gradients work; second-order ones and XLA do not, so no
    target runs it. A model without Python objects cannot store the op's gradient, and gets
    `BlockLSTM`.
    """

    name = "fuse-lstm"
    precedes_gradients = True

    def rewrite(self, loop: Loop, analyses: Analyses, context: Context) -> None:
        found = endings(loop.body)
        if not found:
            return
        trips = Trips(loop, analyses)
        if loop.node.function in analyses.compiled:
            context.declined(loop.node, "XLA compiles it, and has no kernel for the fused op")
            return
        if trips.linear is None:
            context.declined(loop.node, "its number of steps is not known before it starts")
            return
        work = StepWork(trips, analyses)
        for ending in found:
            try:
                cell = Matcher(work, analyses.shapes).match(ending)
            except NoCellError as reason:
                context.declined(loop.node, f"it is like an LSTM, but {reason}")
            else:
                _fuse(cell, trips, work, analyses)
                context.changed("LSTMs fused")
                return  # The analyses are out of date; another cell is for the next round.

    def run(self, module: Module, context: Context) -> None:
        super().run(module, context)
        if context.report.changed:
            context.note(_LIMITS)


def _fuse(cell: Cell, trips: Trips, work: StepWork, analyses: Analyses) -> None:
    loop, builder = work.loop, work.invariants.builder
    slots = (cell.c_slot, cell.h_slot)
    inputs, initial = work.build(cell.inputs), [loop.operands[slot] for slot in slots]
    inner = [*cell.inputs, *(loop.body.params[slot] for slot in slots)]
    shapes = [analyses.shapes[value].dims or (None, None) for value in inner]
    batches = {dims[0] for dims in shapes}
    widths = [dims[1] for dims in shapes]
    broadcasts = len(batches) > 1 or None in batches
    x, c, h = splice(builder, _aligned, inputs, initial, widths, broadcasts)

    def outside(block: Block) -> Block:
        return block._replace(whole=work.invariants.before_loop([block.whole])[0])

    operands = [*cell.inputs, loop.body.params[cell.h_slot]]
    gates = [
        ([outside(gate.weights[value]) for value in operands], list(map(outside, gate.biases)))
        for gate in cell.gates
    ]
    states = [loop.body.results[slot].source() for slot in slots]
    steps = dict(zip(states, run_lstm(analyses.module, builder, x, c, h, gates), strict=True))
    after = Builder(builder.function, loop.node.name, loop.node.device)
    for slot, output in enumerate(loop.node.outputs):
        if output.users:
            _take_from_steps(slot, steps, trips, after, analyses)
    work.read_from(steps)


def _take_from_steps(
    slot: int, steps: dict[Value, Value], trips: Trips, builder: Builder, analyses: Analyses
) -> None:
    """Replace an output that only collects states, so that mostly no loop is left."""
    loop = trips.loop
    output, initial, result = loop.node.outputs[slot], loop.operands[slot], loop.body.results[slot]
    write = result.source().node
    if result.source() in steps:
        last = splice(builder, _last_or, steps[result.source()], initial, bool(trips.static))
        last.shape = last.shape.merge_with(output.shape)
        output.replace_uses(last)
    elif write.op != "TensorListSetItem" or (rows := steps.get(write.inputs[2].source())) is None:
        return
    elif filled := filled_list(trips, slot, analyses):
        if filled.is_reversed:
            rows = builder.op("ReverseV2", rows, builder.constant([0]))
        replace_list(output, rows, filled.maker, builder)
    elif write.inputs[0].source() is loop.body.params[slot] and is_plain(write):
        index = write.inputs[1].constant()
        if index and not write.attrs.get("resize_if_index_out_of_bounds"):
            maker = initial.source().node
            length = analyses.shapes[maker.inputs[1]].scalar if maker.inputs[1:] else None
            if maker.op == "TensorListReserve" and length == 1 and index.numpy() == 0:
                items = splice(builder, _last_or_zeros, rows)
                replace_list(output, items, maker, builder)


def _aligned(
    inputs: list[tf.Tensor], states: list[tf.Tensor], widths: list[int], broadcasts: bool
) -> list[tf.Tensor]:
    """The joined inputs and the states. The cell broadcasts over the batch; the op does not."""
    tensors = [*inputs, *states]
    if broadcasts:
        batch = tf.ones([1], tf.int32)
        for tensor in tensors:
            batch = tf.broadcast_dynamic_shape(batch, tf.shape(tensor)[-2:-1])
        tensors = [
            tf.broadcast_to(t, tf.concat([tf.shape(t)[:-2], batch, tf.shape(t)[-1:]], 0))
            for t in tensors
        ]
    leading = [[None, None]] * len(inputs) + [[None]] * len(states)
    tensors = [
        tf.ensure_shape(tensor, [*dims, width])
        for tensor, dims, width in zip(tensors, leading, widths, strict=True)
    ]
    return [tf.concat(tensors[:-2], 2), *tensors[-2:]]


def _last_or(rows: tf.Tensor, initial: tf.Tensor, has_rows: bool) -> tf.Tensor:
    if has_rows:
        return rows[-1]
    return tf.cond(tf.shape(rows)[0] > 0, lambda: rows[-1], lambda: initial)


def _last_or_zeros(rows: tf.Tensor) -> tf.Tensor:
    """Keras keeps the last output in a list of one element, which reads as zeros while unset."""
    return tf.reduce_sum(rows[-1:], 0, keepdims=True)
