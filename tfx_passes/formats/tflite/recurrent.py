"""The fused recurrent ops. As in LiteRT, their state lasts from one call to the next."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfx_passes.errors import RefusedError
from tfx_passes.formats.tflite.flatbuffer import Operator
from tfx_passes.formats.tflite.layers import Bias, with_bias
from tfx_passes.formats.tflite.numbers import rounded
from tfx_passes.formats.tflite.table import ACTIVATIONS, reads

State = list[tf.Tensor]
Step = Callable[[State, tf.Tensor], State]  # The first part of the state is the output.
_LSTM_WEIGHTS = 17  # Four on the input, four on the state, three peepholes, four biases, and two.
_NORM_EPSILON = 1e-8


def _times(x: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return x * weights if weights.shape.rank == 1 else tf.matmul(x, weights, transpose_b=True)


def _clipped(x: tf.Tensor, limit: float) -> tf.Tensor:
    return tf.clip_by_value(x, -limit, limit) if limit > 0 else x


def _run(
    op: Operator, step: Step, x: tf.Tensor, variables: Sequence[Any], backwards: bool = False
) -> tf.Tensor:
    """Over a sequence, or for one step if ``x`` is a matrix."""
    state = [variable.read_value() for variable in variables]
    if x.shape.rank == 2:
        y, *_ = state = step(state, x)
    else:
        order = [0, 1, 2] if op.options.timeMajor else [1, 0, 2]
        rows = tf.transpose(x, order)[:: -1 if backwards else 1]
        steps = tf.TensorArray(x.dtype, tf.shape(rows)[0], element_shape=state[0].shape)

        def body(t: tf.Tensor, before: State, outputs: Any) -> Any:
            after = step(before, rows[t])
            after = [
                tf.ensure_shape(new, old.shape) for new, old in zip(after, before, strict=True)
            ]
            return t + 1, after, outputs.write(t, after[0])

        _, state, steps = tf.while_loop(
            lambda t, *_: t < tf.shape(rows)[0], body, (0, state, steps)
        )
        y = tf.transpose(steps.stack()[:: -1 if backwards else 1], order)
    for variable, value in zip(variables, state, strict=True):
        variable.assign(value)
    return y


def _lstm_step(op: Operator, weights: Sequence[Any], norms: Sequence[Any]) -> Step:
    """The gates are input, forget, cell and output. If the first is absent, it is 1 - forget."""
    on_input, on_state, biases = weights[:4], weights[4:8], weights[11:15]
    peepholes, (projection, offset) = [*weights[8:10], None, weights[10]], weights[15:]
    squash = ACTIVATIONS[op.options.fusedActivationFunction]

    def step(state: State, x: tf.Tensor) -> State:
        h, c = state

        def gate(number: int, cell: tf.Tensor) -> tf.Tensor:
            total = _times(x, on_input[number]) + _times(h, on_state[number])
            if peepholes[number] is not None:
                total += peepholes[number] * cell
            if norms and norms[number] is not None:
                mean, variance = tf.nn.moments(total, [1], keepdims=True)
                total = (total - mean) * tf.math.rsqrt(variance + _NORM_EPSILON) * norms[number]
            return with_bias(total, biases[number])

        kept = tf.sigmoid(gate(1, c))
        taken = 1 - kept if on_input[0] is None else tf.sigmoid(gate(0, c))
        c = _clipped(kept * c + taken * squash(gate(2, c)), op.options.cellClip)
        y = tf.sigmoid(gate(3, c)) * squash(c)
        if projection is not None:
            y = _clipped(with_bias(_times(y, projection), offset), op.options.projClip)
        return [rounded(y, op.outputs[0]), c]

    return step


@reads("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", dict.fromkeys([*range(1, 18), *range(20, 24)]), True)
def _lstm(op: Operator, x: tf.Tensor, *rest: Any) -> tf.Tensor:
    if getattr(op.options, "kernelType", 0):
        raise RefusedError(f"the op {op} is TensorFlow 1's basic cell, which we cannot read")
    weights, state, norms = rest[:_LSTM_WEIGHTS], rest[_LSTM_WEIGHTS:19], rest[19:]
    return _run(op, _lstm_step(op, weights, norms), x, state)


@reads("BIDIRECTIONAL_SEQUENCE_LSTM", dict.fromkeys(range(1, 35)), True)
def _both_ways(op: Operator, x: tf.Tensor, *rest: Any) -> list[tf.Tensor]:
    if any(operand is not None for operand in rest[38:]):
        raise RefusedError(f"the op {op} has an auxiliary input, which we cannot read")
    forward, backward = rest[:_LSTM_WEIGHTS], rest[_LSTM_WEIGHTS:34]
    both = [
        _run(op, _lstm_step(op, forward, ()), x, rest[34:36]),
        _run(op, _lstm_step(op, backward, ()), x, rest[36:38], backwards=True),
    ]
    return [tf.concat(both, -1)] if op.options.mergeOutputs else both


@reads("RNN UNIDIRECTIONAL_SEQUENCE_RNN", dict.fromkeys([1, 2, 3]), True)
def _rnn(
    op: Operator, x: tf.Tensor, on_input: tf.Tensor, on_state: tf.Tensor, bias: Bias, state: Any
) -> tf.Tensor:
    squash = ACTIVATIONS[op.options.fusedActivationFunction]

    def step(before: State, row: tf.Tensor) -> State:
        return [squash(with_bias(_times(row, on_input) + _times(before[0], on_state), bias))]

    return _run(op, step, x, [state])


@reads("SVDF", dict.fromkeys([1, 2, 3]), True)
def _filter_bank(
    op: Operator, x: tf.Tensor, features: tf.Tensor, taps: tf.Tensor, bias: Bias, state: Any
) -> tf.Tensor:
    """Each feature's last values are weighed, and ``rank`` features add up to one output."""
    past = tf.reshape(state, [-1, *taps.shape])
    recent = tf.concat([past[:, :, 1:], tf.expand_dims(_times(x, features), -1)], -1)
    state.assign(tf.reshape(recent, state.shape))
    groups = tf.reshape(recent * taps, [past.shape[0], taps.shape[0] // op.options.rank, -1])
    return ACTIVATIONS[op.options.fusedActivationFunction](
        with_bias(tf.reduce_sum(groups, -1), bias)
    )
