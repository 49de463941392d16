"""Fused LSTM and GRU cells."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._autodiff import is_unused, pullback
from gradients.ops._grids import reshape, sizes
from gradients.registry import Forward, gradient
from tfx_passes.lowerings.recurrent import lstm_cell

_LSTM_INPUTS = ("x", "cs_prev", "h_prev", "w", "wci", "wcf", "wco", "b")
_LSTM_OUTPUTS = ("i", "cs", "f", "o", "ci", "co", "h")


def _affine(x: tf.Tensor, h: tf.Tensor, weights: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    return raw.MatMul(a=raw.ConcatV2(values=[x, h], axis=1), b=weights) + reshape(bias, -1)


@gradient("GRUBlockCell", stock="raises")
def gru_block_cell(forward: Forward, *upstream: tf.Tensor) -> Any:
    """Differentiates the cell, written in plain ops, for all four outputs."""

    def cell(x: tf.Tensor, h: tf.Tensor, *weights: tf.Tensor) -> list[tf.Tensor]:
        w_gates, w_candidate, b_gates, b_candidate = weights
        gates = raw.Sigmoid(x=_affine(x, h, w_gates, b_gates))
        reset, update = raw.Split(axis=1, value=gates, num_split=2)
        candidate = raw.Tanh(x=_affine(x, reset * h, w_candidate, b_candidate))
        return [reset, update, candidate, candidate + update * (h - candidate)]

    return pullback(cell, forward.inputs, list(upstream))


def _lstm_cell(forward: Forward, *inputs: tf.Tensor) -> list[tf.Tensor]:
    names = ["use_peephole", "cell_clip", *["forget_bias"] * (forward.type != "BlockLSTMV2")]
    return lstm_cell(forward.type, {name: forward.attr(name) for name in names}, inputs)


@gradient("LSTMBlockCell", stock="raises")
def lstm_block_cell(forward: Forward, *upstream: tf.Tensor) -> Any:
    """Differentiates the cell, written in plain ops, for all seven outputs."""
    return pullback(functools.partial(_lstm_cell, forward), forward.inputs, list(upstream))


@gradient("BlockLSTM", stock="ignores clipping and the gate outputs; raises at second order")
@gradient("BlockLSTMV2", stock="wrong: it takes the gates in the order of BlockLSTM")
def block_lstm(forward: Forward, *upstream: tf.Tensor) -> Any:
    """Uses the matching kernel where that is exact, and else differentiates a loop of cells.

    The kernel knows only the gradients of `cs` and `h`, and no clipping.
    """
    inputs = list(forward.inputs[1:])
    if not all(is_unused(upstream[index]) for index in (0, 2, 3, 4, 5)):
        return None, *_through_loop(forward, inputs, dict(enumerate(upstream)))

    def loop(*args: tf.Tensor) -> list[tf.Tensor]:
        return _through_loop(forward, args[:-2], {1: args[-2], 6: args[-1]})

    @tf.custom_gradient
    def kernel(*args: tf.Tensor) -> Any:
        op = raw.BlockLSTMGradV2 if forward.type == "BlockLSTMV2" else raw.BlockLSTMGrad
        grads = op(
            seq_len_max=forward.inputs[0],
            **dict(zip((*_LSTM_INPUTS, "cs_grad", "h_grad"), args, strict=True)),
            **dict(zip(_LSTM_OUTPUTS, forward.outputs, strict=True)),
            use_peephole=forward.attr("use_peephole"),
        )
        return list(grads), lambda *second: pullback(loop, args, list(second))

    args = [*inputs, upstream[1], upstream[6]]
    if (limit := forward.attr("cell_clip")) <= 0:
        return None, *kernel(*args)
    clipped = tf.reduce_any(raw.Abs(x=forward.outputs[1]) >= limit)
    return None, *tf.cond(clipped, lambda: loop(*args), lambda: kernel(*args))


def _through_loop(
    forward: Forward, inputs: Sequence[tf.Tensor], upstream: dict[int, tf.Tensor]
) -> list[tf.Tensor]:
    """The gradients of a BlockLSTM's inputs, given those of the outputs with these numbers."""
    steps = tf.cast(forward.inputs[0], tf.int32)

    def run(x: tf.Tensor, state: tf.Tensor, h: tf.Tensor, *weights: tf.Tensor) -> list[tf.Tensor]:
        def step(before: list[tf.Tensor], row: tf.Tensor) -> list[tf.Tensor]:
            after = _lstm_cell(forward, row, before[1], before[6], *weights)
            return [tf.ensure_shape(y, state.shape) for y in after]

        shape = sizes(state, 2)
        state, h = reshape(state, *shape), reshape(h, *shape)
        outputs = tf.scan(step, reshape(x, *sizes(x, 3))[:steps], [*[state] * 6, h])
        return [outputs[index] for index in upstream]

    return pullback(run, inputs, [grad[:steps] for grad in upstream.values()])
