"""What the passes share that take a recurrent cell out of its loop and run all steps at once."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import tensorflow as tf

from controlflow.optimize.counted import Trips
from controlflow.optimize.recurrent.cells import Cell, Ending, Kind, Matcher, endings
from controlflow.optimize.recurrent.gates import NoCellError
from controlflow.optimize.recurrent.masks import Mask, Places, spread, unmasked_first
from controlflow.optimize.region_pass import UNROLLED, Analyses, RegionPass, is_plain
from controlflow.optimize.step_work import StepWork
from controlflow.optimize.vectorize_maps import filled_list, replace_list
from tfx_passes.ir import Builder, Loop, Module, Value
from tfx_passes.rewriting.context import Context
from tfx_passes.rules import splice


class Run(NamedTuple):
    """A cell's operands for all steps, before its loop."""

    cell: Cell
    builder: Builder
    x: Value  # The axes are steps, rows and features.
    states: list[Value]
    lengths: Value | None  # With a mask, each row's steps; the states after those do not count.


@dataclass(frozen=True)
class FuseCells(RegionPass[Loop]):
    """What else the loop does stays, and reads the states from the fused form."""

    kinds: ClassVar[tuple[Kind, ...]] = ("LSTM", "GRU", "RNN")
    # Of an LSTM's c, `run_cell` gives only the one after each row's last step.
    gives_last_c_only: ClassVar[bool] = False

    @abstractmethod
    def check(self, cell: Cell, loop: Loop, analyses: Analyses) -> None:
        """Raise ``NoCellError`` for a cell that the fused form cannot take."""

    @abstractmethod
    def run_cell(self, run: Run, work: StepWork, module: Module) -> list[Value]:
        """Each state after every step."""

    def looks_at(self, loop: Loop) -> bool:
        return bool(self._endings(loop))

    def _endings(self, loop: Loop) -> list[Ending]:
        found = [] if UNROLLED in loop.node.attrs else endings(loop.body)
        return [ending for ending in found if ending.kind in self.kinds]

    def rewrite(self, loop: Loop, analyses: Analyses, context: Context) -> None:
        trips = Trips(loop, analyses)
        if trips.static == 0:
            return
        if trips.linear is None:
            context.declined(loop.node, "its number of steps is not known before it starts")
            return
        work = StepWork(trips, analyses)
        for ending in self._endings(loop):
            try:
                cell = Matcher(work, analyses.shapes).match(ending)
                self.check(cell, loop, analyses)
            except NoCellError as reason:
                context.declined(loop.node, f"it ends as {ending.kind}s do, but {reason}")
            else:
                self._fuse(cell, trips, work, analyses)
                context.changed(f"{cell.kind}s fused")
                return  # The analyses are out of date; another cell is for the next round.

    def _fuse(self, cell: Cell, trips: Trips, work: StepWork, analyses: Analyses) -> None:
        loop, builder = work.loop, work.invariants.builder
        read = [*cell.inputs, cell.mask.column] if cell.mask else cell.inputs
        initial = [loop.operands[loop.body.params.index(state)] for state in cell.states]
        shapes = [analyses.shapes[value].dims or (None, None) for value in (*read, *cell.states)]
        batches, widths = {dims[0] for dims in shapes}, [dims[1] for dims in shapes]
        broadcasts = len(batches) > 1 or None in batches
        inputs, states = splice(builder, _aligned, work.build(read), initial, widths, broadcasts)
        x, lengths = splice(builder, tf.concat, inputs[: len(cell.inputs)], 2), None
        if cell.mask:
            x, lengths, places = splice(builder, unmasked_first, x, inputs[-1])
        results = self.run_cell(Run(cell, builder, x, states, lengths), work, analyses.module)

        steps = dict(zip(cell.new_states, results, strict=True))
        if self.gives_last_c_only and cell.kind == "LSTM":
            final_c = loop.node.outputs[loop.body.params.index(cell.states[1])]
            final_c.replace_uses(steps.pop(cell.new_states[1]))
        if cell.mask:
            steps = _spread_steps(cell.mask, steps, places, work)
        after = Builder(builder.function, loop.node.name, loop.node.device)
        for slot, output in enumerate(loop.node.outputs):
            if output.users:
                _take_from_steps(slot, steps, trips, after, analyses)
        work.read_from(steps)


def _spread_steps(
    mask: Mask, steps: dict[Value, Value], places: Places, work: StepWork
) -> dict[Value, Value]:
    loop, builder, found = work.loop, work.invariants.builder, {}
    for value, (new_state, otherwise) in mask.choices.items():
        if new_state not in steps:
            continue
        if otherwise in work.invariants.values:
            (stand_in,), where = work.invariants.before_loop([otherwise]), places.of_own
        else:
            stand_in = loop.operands[loop.body.params.index(otherwise)]
            where = places.of_last_unmasked
        if stand_in.source().node.op == "ZerosLike":  # Keras runs a step just for its shape.
            stand_in = builder.constant(0.0)
        found[value] = splice(builder, spread, steps[new_state], stand_in, where)
    return found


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
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """The cell broadcasts over the batch; its fused form does not."""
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
    return tensors[: len(inputs)], tensors[len(inputs) :]


def _last_or(rows: tf.Tensor, initial: tf.Tensor, has_rows: bool) -> tf.Tensor:
    if has_rows:
        return rows[-1]
    return tf.cond(tf.shape(rows)[0] > 0, lambda: rows[-1], lambda: initial)


def _last_or_zeros(rows: tf.Tensor) -> tf.Tensor:
    """Keras keeps the last output in a list of one element, which reads as zeros while unset."""
    return tf.reduce_sum(rows[-1:], 0, keepdims=True)
