"""The ``block-cells-for-litert`` pass."""

from dataclasses import dataclass

import tensorflow as tf

from controlflow.optimize.recurrent.cells import Cell
from controlflow.optimize.recurrent.fusing import FuseCells, Run
from controlflow.optimize.recurrent.plain_loop import (
    Form,
    all_steps,
    constant_weights,
    splice_loop,
)
from controlflow.optimize.region_pass import Analyses
from controlflow.optimize.step_work import StepWork
from tfx_passes.ir import Loop, Module, Value

_BLOCKS = (8, 4, 2, 1)
# XNNPACK packs the state's weights anew for each step of a block, and all should stay in the cache.
_MOST_BYTES = 2**20


@dataclass(frozen=True)
class BlockCellsForLitert(FuseCells):
    """Run several steps of an LSTM, a GRU or a plain RNN in each trip round its loop.

        for t: h = cell(x[t], h)    ->    p = x @ w; for t by 2: h = cell(p[t + 1], cell(p[t], h))

    The loop is left with nothing but ops that XNNPACK runs, and a mask is dealt with outside it.
    LiteRT's own LSTM op is slower, and keeps its state from call to call. Cells are found as for
    `fuse-lstm`, and their weights must be constant.
    """

    name = "block-cells-for-litert"

    def check(self, cell: Cell, loop: Loop, analyses: Analyses) -> None:
        constant_weights(cell, loop)

    def run_cell(self, run: Run, work: StepWork, module: Module) -> list[Value]:
        arrays, steps = constant_weights(run.cell, work.loop), run.x.shape[0]
        most = max(min(_MOST_BYTES // arrays.of_state.nbytes, steps or _BLOCKS[0]), 1)
        block = next(block for block in _BLOCKS if block <= most)
        form = Form.of(run.cell)
        weights = tf.nest.map_structure(run.builder.constant, arrays.by_product(form))
        return splice_loop(run.builder, all_steps, run.x, run.states, weights, form, block)
