"""The ``fuse-cells-for-onnx`` pass, and the spelling of what it leaves."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from controlflow.optimize.recurrent.cells import Cell
from controlflow.optimize.recurrent.fusing import FuseCells, Run
from controlflow.optimize.recurrent.gates import NoCellError
from controlflow.optimize.recurrent.plain_loop import (
    Form,
    Weights,
    all_steps,
    constant_weights,
    splice_loop,
)
from controlflow.optimize.region_pass import Analyses
from controlflow.optimize.step_work import StepWork
from tfx_passes.backends.onnx.file.emitters import compare, emits, select
from tfx_passes.backends.onnx.lstm import LARGEST_WEIGHT
from tfx_passes.backends.writing.blocks import Block, Wire
from tfx_passes.ir import Builder, Function, Loop, Module, Node, Value
from tfx_passes.ops.traits import FUSED_CELL
from tfx_passes.rules import splice

# Where ONNX's gates stand among ours.
_ORDERS = {"LSTM": (0, 3, 1, 2), "GRU": (0, 1, 2), "RNN": (0,)}
_ANY = (tf.float32, tf.TensorShape(None))


@dataclass(frozen=True)
class FuseCellsForOnnx(FuseCells):
    """Have the writer of `.onnx` files use ONNX's LSTM, GRU or RNN op for such a cell.

        for t: h = cell(x[t], h)    ->    hs = GRU(x, h) if x is finite and not empty, else the loop

    onnxruntime's ops turn NaN into numbers and crash on an empty batch, so the file keeps a plain
    loop for such inputs, on the same weights. Cells are found as for `fuse-lstm`, and their weights
    must be constant.
    """

    name = "fuse-cells-for-onnx"
    gives_last_c_only = True

    def check(self, cell: Cell, loop: Loop, analyses: Analyses) -> None:
        if not all(np.abs(array).max() < LARGEST_WEIGHT for array in constant_weights(cell, loop)):
            raise NoCellError("it has weights that are huge or NaN")

    def run_cell(self, run: Run, work: StepWork, module: Module) -> list[Value]:
        form, builder = Form.of(run.cell), run.builder
        w, r, *biases = (
            _reordered(array, form).T[None] for array in constant_weights(run.cell, work.loop)
        )
        constants = map(builder.constant, (w, r, np.concatenate(biases, 1)))
        lengths = run.lengths or splice(builder, _full_lengths, run.x)
        operands = [run.x, *constants, lengths, *run.states]
        function = Function(f"fused_{form.kind}")
        function.sealed = True
        params = [function.add_param_like(value) for value in operands]
        function.exit.set_inputs(splice_loop(Builder(function), _as_loop, form, *params))
        call = builder.call(function, operands)
        call.attrs[FUSED_CELL] = form.kind.encode()
        call.attrs.update(_resets_product=form.resets_product, _is_masked=run.lengths is not None)
        return call.outputs


def _reordered(array: np.ndarray, form: Form) -> np.ndarray:
    gates = np.split(array, len(_ORDERS[form.kind]), -1)
    return np.concatenate([gates[gate] for gate in _ORDERS[form.kind]], -1)


def _full_lengths(x: tf.Tensor) -> tf.Tensor:
    return tf.fill(tf.shape(x)[1:2], tf.shape(x)[0])


def _as_loop(
    form: Form,
    x: tf.Tensor,
    w: tf.Tensor,
    r: tf.Tensor,
    b: tf.Tensor,
    lengths: tf.Tensor,
    *states: tf.Tensor,
) -> list[tf.Tensor]:
    """What ONNX's op computes from the same operands: every h, and for an LSTM the last c."""

    def restored(tensor: tf.Tensor) -> tf.Tensor:
        gates = tf.split(tf.squeeze(tensor, 0), len(_ORDERS[form.kind]))
        return tf.transpose(tf.concat([gates[n] for n in np.argsort(_ORDERS[form.kind])], 0))

    weights = Weights(*map(restored, (w, r, *tf.split(b, 2, 1))))
    hs, *others = all_steps(x, list(states), weights.by_product(form), form, block=1)
    if not others:
        return [hs]
    cs, batch = tf.concat([tf.expand_dims(states[1], 0), others[0]], 0), tf.size(lengths)
    return [hs, tf.gather(tf.reshape(cs, [-1, cs.shape[-1]]), lengths * batch + tf.range(batch))]


@emits(FUSED_CELL)
def _fused_cell(block: Block, node: Node, *operands: Wire) -> list[Wire]:
    x, states = operands[0], operands[5:]
    sizes = [block.add("ReduceSumSquare", wire, keepdims=0) for wire in (x, *states)]
    is_finite = compare(block, "Less", block.add("Sum", *sizes), np.inf)
    has_entries = compare(block, "Greater", block.add("Size", x, dtype=tf.int64), 0)
    fast, slow = block.inner(), block.inner()
    fast.finish(_onnx_op(fast, node, *operands))
    hs, *last = slow.inline(node.attrs["f"], operands)
    slow.finish([slow.add("Unsqueeze", hs, [1]), *last])
    is_ordinary, specs = block.add("And", is_finite, has_entries), [_ANY] * len(node.outputs)
    hs, *last = block.add_many("If", [is_ordinary], specs, then_branch=fast, else_branch=slow)
    return [block.add("Squeeze", hs, [1]), *last]  # Inside the branch, it would copy.


def _onnx_op(
    block: Block,
    node: Node,
    x: Wire,
    w: Wire,
    r: Wire,
    b: Wire,
    lengths: Wire,
    *states: Wire,
) -> list[Wire]:
    op, is_masked = node.attrs[FUSED_CELL].decode(), node.attrs["_is_masked"]
    options = {"hidden_size": r.shape[-1]}
    if op == "GRU":
        options["linear_before_reset"] = int(node.attrs["_resets_product"])
    inputs = [x, w, r, b, lengths if is_masked else None]
    inputs += [block.add("Unsqueeze", state, [0]) for state in states]
    hs, *last = block.add_many(op, inputs, [_ANY] * (3 if op == "LSTM" else 1), **options)
    if not last:
        return [hs]
    c = block.add("Squeeze", last[1], [0])
    if is_masked:  # A row without steps gets zeros.
        has_steps = compare(block, "Greater", block.add("Unsqueeze", lengths, [1]), 0)
        c = select(block, has_steps, c, states[1])
    return [hs, c]
