"""cuDNN's recurrent layers as loops. They make tensor lists, so targets run this early."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.table import CannotLowerError, lowers
from tfx_passes.lowerings.tensors import column, masked, sizes

States = list[tf.Tensor]  # The output, and the cell state.


def _lstm(of_x: tf.Tensor, of_h: tf.Tensor, h: tf.Tensor, c: tf.Tensor) -> States:
    i, f, g, o = tf.split(of_x + of_h, 4, 1)
    c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
    return [tf.sigmoid(o) * tf.tanh(c), c]


def _gru(of_x: tf.Tensor, of_h: tf.Tensor, h: tf.Tensor, c: tf.Tensor) -> States:
    (xr, xz, xn), (hr, hz, hn) = tf.split(of_x, 3, 1), tf.split(of_h, 3, 1)
    z = tf.sigmoid(xz + hz)
    return [z * h + (1 - z) * tf.tanh(xn + tf.sigmoid(xr + hr) * hn), c]


# Each with its number of gates.
_CELLS: dict[bytes, tuple[Callable[..., States], int]] = {
    b"lstm": (_lstm, 4),
    b"gru": (_gru, 3),
    b"rnn_tanh": (lambda of_x, of_h, h, c: [tf.tanh(of_x + of_h), c], 1),
    b"rnn_relu": (lambda of_x, of_h, h, c: [tf.nn.relu(of_x + of_h), c], 1),
}


def _is_for_inference(node: Node) -> bool:
    """cuDNN's gradient op reads the further results. Keras's GPU function has a twin for CPUs."""
    is_twin = "api_implements" in node.function.attrs
    return not is_twin and not any(value.users for value in node.outputs[3:])


def _pieces(params: tf.Tensor, shapes: list[list[int]]) -> Iterator[tf.Tensor]:
    start = 0
    for rows, columns in shapes:
        yield tf.transpose(tf.reshape(params[start : start + rows * columns], [rows, columns]))
        start += rows * columns


def _run(
    cell: Callable[..., States],
    of_x: tf.Tensor,
    weights: States,
    lengths: tf.Tensor,
    states: States,
) -> tuple[tf.Tensor, States]:
    """One direction of one layer. Past a row's length its state stays, and its outputs are 0."""
    count = tf.shape(of_x)[0]

    def step(t: tf.Tensor, states: States, outputs: Any) -> tuple[Any, ...]:
        is_inside = column(t < lengths)
        new = cell(tf.gather(of_x, t), states[0] @ weights[0] + weights[1], *states)
        pairs = zip(new, states, strict=True)
        kept = [tf.ensure_shape(tf.where(is_inside, a, b), b.shape) for a, b in pairs]
        return t + 1, kept, outputs.write(t, masked(is_inside, kept[0]))

    start = (0, states, tf.TensorArray(of_x.dtype, count, element_shape=states[0].shape))
    _, states, outputs = tf.while_loop(
        lambda t, *_: t < count, step, start, maximum_iterations=count
    )
    return outputs.stack(), states


@lowers("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", applies=_is_for_inference)
def layers(
    x: tf.Tensor,
    h: tf.Tensor,
    c: tf.Tensor,
    params: tf.Tensor,
    *rest: tf.Tensor,
    op: str,
    attrs: AttrKey,
) -> list[tf.Tensor]:
    """``params`` has two matrices for each layer and direction, and then two biases for each."""
    options = dict(attrs)
    (cell, gates), is_lstm = _CELLS[options["rnn_mode"]], options["rnn_mode"] == b"lstm"
    is_plain = options["input_mode"] == b"linear_input" and not options.get("num_proj")
    if not is_plain or (options["dropout"] and options["is_training"]):
        raise CannotLowerError("it has dropout, a projection, or no weights for its input")
    major = functools.partial(
        tf.transpose, perm=[0, 1, 2] if options.get("time_major", True) else [1, 0, 2]
    )
    x, h, c = major(x), major(h), major(c if is_lstm else h)
    (steps, batch, depth), (count, _, units) = sizes(x), sizes(h)
    if not all(isinstance(size, int) for size in (depth, count, units)):
        raise CannotLowerError("its sizes are unknown; fix them with set-input-shapes")
    lengths = rest[0] if rest else tf.fill([batch], steps)
    sides = 1 + (options["direction"] == b"bidirectional")
    widths = [w for n in range(count) for w in (depth if n < sides else sides * units, units)]
    pieces = list(_pieces(params, [[gates * units, w] for w in widths + [1] * 2 * count]))
    backwards = functools.partial(
        tf.reverse_sequence, seq_lengths=lengths, seq_axis=0, batch_axis=1
    )
    finals = []
    for layer in range(0, count, sides):
        outputs = []
        for n in range(layer, layer + sides):
            (for_x, for_h), biases = pieces[2 * n :][:2], pieces[2 * (count + n) :][:2]
            ordered = backwards if n > layer else tf.identity
            y, last = _run(
                cell, ordered(x) @ for_x + biases[0], [for_h, biases[1]], lengths, [h[n], c[n]]
            )
            outputs.append(ordered(y))
            finals.append(last)
        x = tf.concat(outputs, 2)
    h, c = (major(tf.stack(states)) for states in zip(*finals, strict=True))
    unused = [tf.zeros([0], x.dtype), tf.zeros([0], tf.int8)][: 1 + (op != "CudnnRNN")]
    return [major(x), h, c if is_lstm else tf.zeros([], x.dtype), *unused]
