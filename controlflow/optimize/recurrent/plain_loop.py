"""A cell with constant weights, as a loop that holds nothing but the recurrence."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from controlflow.optimize.recurrent.cells import Cell, Kind
from controlflow.optimize.recurrent.gates import NoCellError, joined, total_of
from controlflow.optimize.region_pass import UNROLLED
from tfx_passes._tf_private import eager_mode
from tfx_passes.ir import Builder, Loop, Value, loops_in
from tfx_passes.rules import splice

# XNNPACK splits and joins at most this many tensors in one op.
_MOST_PARTS = 4


class Form(NamedTuple):
    kind: Kind
    resets_product: bool  # For a GRU: r * (h @ R), not (r * h) @ R.

    @classmethod
    def of(cls, cell: Cell) -> "Form":
        return cls(cell.kind, cell.reset_biases is not None)


class Weights(NamedTuple):
    """Arrays, values or tensors, with the gates side by side along the last axis."""

    of_input: Any
    of_state: Any
    bias: Any
    reset_bias: Any  # It is added to the state's product, and is zero but for a GRU's n.

    def by_product(self, form: Form) -> "Weights":
        """With a list of the state's weights: a GRU that resets first multiplies by two."""
        whole, units = self.of_state, self.of_state.shape[0]
        has_two = form.kind == "GRU" and not form.resets_product
        return self._replace(
            of_state=[whole[:, :-units], whole[:, -units:]] if has_two else [whole]
        )


def constant_weights(cell: Cell, loop: Loop) -> Weights:
    """Raises ``NoCellError`` if they are not constant."""

    operands = dict(zip(loop.body.params, loop.operands, strict=True))

    def array(value: Value) -> tf.Tensor:
        if not (constant := operands.get(value.source(), value).constant()):
            raise NoCellError(f"its weight {value.node.name!r} is not constant")
        return tf.constant(constant.numpy())

    with eager_mode(), tf.device("/CPU:0"):
        cell = cell.with_weights(array)
        matrix, bias = (tensor.numpy() for tensor in joined(cell.gates))
        units, reset_bias = len(bias) // len(cell.gates), np.zeros_like(bias)
        reset_bias[-units:] = total_of(cell.reset_biases or (), units)
    return Weights(matrix[:-units], matrix[-units:], bias, reset_bias)


def splice_loop(builder: Builder, *rule_and_args: Any) -> Any:
    """``splice`` for a rule that uses ``all_steps``, whose loop is then not taken for a cell."""
    earlier = loops_in(builder.function)
    results = splice(builder, *rule_and_args)
    for loop in set(loops_in(builder.function)).difference(earlier):
        loop.node.attrs[UNROLLED] = True
    return results


def all_steps(
    x: tf.Tensor, states: list[tf.Tensor], weights: Weights, form: Form, block: int
) -> list[tf.Tensor]:
    """Each state after every step. A trip round the loop takes ``block`` steps.

    The weights are those of ``by_product``.
    """
    steps, batch = (x.shape[axis] or tf.shape(x)[axis] for axis in range(2))
    count, units = (steps + block - 1) // block, states[0].shape[-1]
    is_ragged = block > 1 and (x.shape[0] is None or steps % block)
    if is_ragged:
        x = tf.pad(x, [[0, count * block - steps], [0, 0], [0, 0]])
    sums = tf.reshape(x, [count, block, batch, x.shape[-1]]) @ weights.of_input + weights.bias
    step, shape = _stepper(weights, form), [block, x.shape[1], units]

    def trip(part: tf.Tensor, states: Any) -> tuple[Any, list[tf.Tensor]]:
        history = [states := step(row, *states) for row in _split(part, block)]
        return states, [_join(list(column)) for column in zip(*history, strict=True)]

    def body(number: tf.Tensor, states: Any, lists: Any) -> Any:
        states, parts = trip(source.read(number), states)
        states = [tf.ensure_shape(state, [1, *shape[1:]]) for state in states]
        return number + 1, states, [a.write(number, b) for a, b in zip(lists, parts, strict=True)]

    states = [tf.reshape(state, [1, batch, units]) for state in states]
    if x.shape[0] == block:
        parts = trip(tf.squeeze(sums, 0), states)[1]
    else:
        source = tf.TensorArray(x.dtype, count).unstack(sums)
        lists = [tf.TensorArray(x.dtype, count, element_shape=shape) for _ in states]
        *_, lists = tf.while_loop(lambda number, *_: number < count, body, (0, states, lists))
        dims = [block, batch, units]
        parts = [
            tf.raw_ops.TensorListStack(
                input_handle=each.flow, element_shape=tf.stack(dims), element_dtype=x.dtype
            )
            for each in lists
        ]
    parts = [tf.reshape(part, [count * block, batch, units]) for part in parts]
    return [part[:steps] for part in parts] if is_ragged else parts


def _stepper(weights: Weights, form: Form) -> Any:
    """A function from the input's part of the gates and the states to the new states."""
    matrix = weights.of_state[0]

    def rnn(sums: tf.Tensor, h: tf.Tensor) -> list[tf.Tensor]:
        return [tf.tanh(sums + h @ matrix)]

    def lstm(sums: tf.Tensor, h: tf.Tensor, c: tf.Tensor) -> list[tf.Tensor]:
        i, f, g, o = tf.split(sums + h @ matrix, 4, 2)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        return [tf.sigmoid(o) * tf.tanh(c), c]

    def gru(sums: tf.Tensor, h: tf.Tensor) -> list[tf.Tensor]:
        z, r, n = tf.split(sums, 3, 2)
        if form.resets_product:
            own_z, own_r, own_n = tf.split(h @ matrix + weights.reset_bias, 3, 2)
            n += tf.sigmoid(r + own_r) * own_n
        else:
            own_z, own_r = tf.split(h @ matrix, 2, 2)
            n += (tf.sigmoid(r + own_r) * h) @ weights.of_state[1]
        z = tf.sigmoid(z + own_z)
        return [z * h + (1 - z) * tf.tanh(n)]

    return {"RNN": rnn, "LSTM": lstm, "GRU": gru}[form.kind]


def _split(x: tf.Tensor, count: int) -> list[tf.Tensor]:
    if count <= _MOST_PARTS or count % _MOST_PARTS:
        return tf.split(x, count) if count > 1 else [x]
    return [row for part in tf.split(x, _MOST_PARTS) for row in _split(part, count // _MOST_PARTS)]


def _join(rows: list[tf.Tensor]) -> tf.Tensor:
    if len(rows) > _MOST_PARTS:
        rows = [_join(rows[at : at + _MOST_PARTS]) for at in range(0, len(rows), _MOST_PARTS)]
    return tf.concat(rows, 0)
