"""The fused LSTM op as the loop that it stands for."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import clip


def lstm_cell(op: str, attrs: Mapping[str, Any], operands: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """The seven results of one step, for the operands of LSTMBlockCell."""
    x, state, h, weights, peep_i, peep_f, peep_o, bias = operands
    gates = tf.split(tf.concat([x, h], 1) @ weights + tf.reshape(bias, [-1]), 4, 1)
    if op == "BlockLSTMV2":
        i, f, candidate, o = gates
    else:
        i, candidate, f, o = gates
        f += attrs["forget_bias"]
    peeps, limit, raw = attrs["use_peephole"], attrs["cell_clip"], tf.raw_ops
    if peeps:
        i, f = i + state * peep_i, f + state * peep_f
    i, f, candidate = raw.Sigmoid(x=i), raw.Sigmoid(x=f), raw.Tanh(x=candidate)
    state = i * candidate + f * state
    if limit > 0:
        state = clip(state, -limit, limit)
    o, squashed = raw.Sigmoid(x=o + state * peep_o if peeps else o), raw.Tanh(x=state)
    return [i, state, f, o, candidate, squashed, o * squashed]


@lowers("LSTMBlockCell")
def cell(*operands: tf.Tensor, op: str, attrs: AttrKey) -> list[tf.Tensor]:
    return lstm_cell(op, dict(attrs), operands)


@lowers("BlockLSTM", "BlockLSTMV2")
def sequence(
    steps: tf.Tensor, x: tf.Tensor, *operands: tf.Tensor, op: str, attrs: AttrKey
) -> list[tf.Tensor]:
    """It makes tensor lists, so targets run this before they lower those."""
    c, h, *weights = operands
    count = tf.shape(x)[0]

    def step(t: tf.Tensor, c: tf.Tensor, h: tf.Tensor, lists: list[Any]) -> tuple[Any, ...]:
        results = lstm_cell(op, dict(attrs), [x[t], c, h, *weights])
        results = [tf.ensure_shape(result, c.shape) for result in results]
        is_run = tf.cast(t < tf.cast(steps, tf.int32), x.dtype)  # Later steps give zeros.
        lists = [items.write(t, y * is_run) for items, y in zip(lists, results, strict=True)]
        return t + 1, results[1], results[6], lists

    h, lists = tf.ensure_shape(h, c.shape), [tf.TensorArray(x.dtype, count) for _ in range(7)]
    lists = tf.while_loop(
        lambda t, *_: t < count, step, (0, c, h, lists), maximum_iterations=count
    )[3]
    return [items.stack() for items in lists]
