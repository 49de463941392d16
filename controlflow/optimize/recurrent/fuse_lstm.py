"""The ``fuse-lstm`` pass."""

from dataclasses import dataclass

from controlflow.optimize.recurrent.block_lstm import run_lstm
from controlflow.optimize.recurrent.cells import Cell
from controlflow.optimize.recurrent.fusing import FuseCells, Run
from controlflow.optimize.recurrent.gates import NoCellError
from controlflow.optimize.region_pass import Analyses
from controlflow.optimize.step_work import StepWork
from tfx_passes.ir import Loop, Module, Value
from tfx_passes.rewriting.context import Context

_LIMITS = (
    "the fused LSTM op has no second-order gradient and no XLA kernel, and holds the gates of all "
    "steps in memory"
)


@dataclass(frozen=True)
class FuseLstm(FuseCells):
    """Run an LSTM as one `BlockLSTMV2` op.

        for t: h, c = lstm_cell(x[t], h, c)    ->    hs, cs = block_lstm(x, h, c)

    The cell is found by its dataflow: in float32, with the usual activations, masked or not, and
    its weights joined or cut in any way. What else the loop does stays, and reads the states from
    the op. First-order gradients work; second-order ones and XLA do not, so no target runs it. A
    model without Python objects cannot store the op's gradient, and gets `BlockLSTM`.
    """

    name = "fuse-lstm"
    kinds = ("LSTM",)
    precedes_gradients = True

    def check(self, cell: Cell, loop: Loop, analyses: Analyses) -> None:
        if loop.node.function in analyses.compiled:
            raise NoCellError("XLA compiles it, and has no kernel for the fused op")

    def run_cell(self, run: Run, work: StepWork, module: Module) -> list[Value]:
        cell = run.cell.with_weights(lambda whole: work.invariants.before_loop([whole])[0])
        return run_lstm(module, run.builder, run.x, run.states, cell.gates)

    def run(self, module: Module, context: Context) -> None:
        super().run(module, context)
        if context.report.changed:
            context.note(_LIMITS)
