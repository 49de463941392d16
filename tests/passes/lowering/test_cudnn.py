"""TensorFlow has no CPU kernel for these ops, so Keras's layers are the reference."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.converting.support import assert_close, opened
from tests.support import f32, i32, normal, save
from tfx_passes import RefusedError
from tfx_passes.checking.consumers import open_model

UNITS = 3
LAYERS = {"lstm": keras.layers.LSTM, "gru": keras.layers.GRU, "rnn_tanh": keras.layers.SimpleRNN}


def stack_of(mode, sides):
    """Two layers, each with one Keras layer for each direction."""
    stack = [[LAYERS[mode](UNITS, return_sequences=True) for _ in range(sides)] for _ in range(2)]
    for depth, layers in zip((2, sides * UNITS), stack, strict=True):
        for side, layer in enumerate(layers):
            layer.build((None, None, depth))
            layer.set_weights([normal(*w.shape, seed=(depth, side)) for w in layer.weights])
    return stack


def flat_params(mode, stack):
    def reordered(w):  # Keras has a GRU's update gate first, and cuDNN its reset gate.
        return (
            np.concatenate([np.split(w, 3, -1)[n] for n in (1, 0, 2)], -1) if mode == "gru" else w
        )

    weights = [list(map(reordered, layer.get_weights())) for layers in stack for layer in layers]
    matrices = [w.T.ravel() for own in weights for w in own[:2]]
    biases = [b.ravel() if b.ndim == 2 else np.concatenate([b / 4, 3 * b / 4]) for *_, b in weights]
    return np.concatenate([*matrices, *biases])


def by_keras(stack, row):
    x = row[None]
    for forward, *backward in stack:
        x = np.concatenate([forward(x), *(layer(x[:, ::-1])[:, ::-1] for layer in backward)], 2)
    return x[0]


@pytest.mark.parametrize(("mode", "sides"), [("lstm", 2), ("gru", 2), ("gru", 1), ("rnn_tanh", 1)])
def test_stacked_layers_with_lengths(tmp_path, mode, sides):
    stack, direction = stack_of(mode, sides), ("unidirectional", "bidirectional")[sides - 1]
    params = flat_params(mode, stack)

    def serve(x, lengths):
        start = tf.zeros([tf.shape(x)[0], 2 * sides, UNITS])
        y, h, *_ = tf.raw_ops.CudnnRNNV3(
            input=x, input_h=start, input_c=start, params=params,
            sequence_lengths=lengths, rnn_mode=mode, direction=direction, time_major=False,
        )  # fmt: skip
        return {"y": y, "h": h}

    source = save(tmp_path / "in", serve, x=f32(None, None, 2), lengths=i32(None))
    tfx_passes.transform_saved_model(source, tmp_path / "out", target="tf")
    runs = [lambda **feed: open_model("tf", tmp_path / "out")(feed)]
    for file in (tmp_path / "out.tflite", tmp_path / "out.onnx"):
        tfx_passes.convert(source, file, check=False)
        runs.append(opened(file))
    x, lengths = normal(2, 5, 2), np.int32([5, 3])
    for got in (run(x=x, lengths=lengths) for run in runs):
        for row, length in enumerate(lengths):
            want = by_keras(stack, x[row, :length])
            assert_close(got["y"][row], np.pad(want, [[0, 5 - length], [0, 0]]))
            assert_close(got["h"][row, -sides], want[-1, :UNITS])


def test_the_first_version_has_time_first():
    params = flat_params("lstm", stack := stack_of("lstm", 1))

    def run(x):
        start = tf.zeros([2, 1, UNITS])
        return tf.raw_ops.CudnnRNN(input=x, input_h=start, input_c=start, params=params)[0]

    y = tfx_passes.rewrite(run, target="tf")(tf.constant(normal(4, 1, 2)))
    assert_close(y[:, 0], by_keras(stack, normal(4, 1, 2)[:, 0]))


def test_dropout_is_refused():
    def run(x):
        start = tf.zeros([1, 1, UNITS])
        return tf.raw_ops.CudnnRNN(
            input=x, input_h=start, input_c=start, params=x[0, 0], dropout=0.5
        )[0]

    with pytest.raises(RefusedError, match=r"CudnnRNN.*it has dropout"):
        tfx_passes.rewrite(run, target="onnx")(tf.ones([4, 1, 2]))
