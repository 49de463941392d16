"""Recurrent cells in the two kinds of file: fused, and right on hard inputs too."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.converting.support import assert_close, both_endings, opened, ops_in
from tests.support import f32, normal, save
from tfx_passes import testing
from tfx_passes.manager import PassManager
from tfx_passes.rewriting.options import Options

layers = keras.layers
PASSES = {".onnx": "fuse-cells-for-onnx", ".tflite": "block-cells-for-litert"}
both_passes = pytest.mark.parametrize("name", PASSES.values())
EVERY_STEP = {"return_sequences": True, "return_state": True}
LAYERS = {
    "LSTM": lambda: layers.LSTM(4, **EVERY_STEP, bias_initializer="normal"),
    "GRU": lambda: layers.GRU(4, **EVERY_STEP, bias_initializer="normal"),
    "RNN": lambda: layers.SimpleRNN(4, go_backwards=True, bias_initializer="normal"),
    "GRU, reset first": lambda: layers.GRU(4, reset_after=False, bias_initializer="normal"),
    "LSTM, both ways": lambda: layers.Bidirectional(layers.LSTM(4, **EVERY_STEP, use_bias=False)),
}


def hard_inputs():
    """A negative first feature masks a step, so one row has no steps and the others have holes."""
    x = normal(3, 11, 3)
    x[1, :, 0] = -1
    x[0, 4, 0] = x[2, 2, 0] = 1
    strange, infinite = x.copy(), x.copy()
    strange[:2, 4, 1], infinite[2, 2, 1] = np.nan, np.inf
    return x, x[:1, :1], x[1:2], x[:, :8], strange, infinite, 1e20 * x, x[:0]


@pytest.mark.parametrize(
    ("kind", "is_masked"),
    [
        pytest.param(kind, is_masked, marks=[pytest.mark.slow] * (is_masked == number % 2))
        for number, kind in enumerate(LAYERS)
        for is_masked in (False, True)
    ],
)
def test_keras_layers(tmp_path, kind, is_masked):
    layer = LAYERS[kind]()
    layer.build((None, None, 3))

    def serve(x):
        h = tf.tanh(x[:, 0] @ normal(3, 4))
        states = {"LSTM": [h, -h], "GRU": [h]}.get(kind)
        mask = x[..., 0] > 0 if is_masked else None
        outputs = tf.nest.flatten(layer(x, initial_state=states, mask=mask))
        return {f"y{number}": y for number, y in enumerate(outputs)}

    variables = [variable.value for variable in layer.variables]
    source = save(tmp_path / "in", serve, variables, x=f32(None, None, 3))
    original = tf.saved_model.load(source).signatures["serving_default"]
    op, count = kind.partition(",")[0], 1 + ("both" in kind)
    for ending, name in PASSES.items():
        report = tfx_passes.convert(source, file := tmp_path / f"out{ending}", check=False)
        (entry,) = (entry for entry in report.passes if entry.name == name)
        assert entry.changes == {f"{op}s fused": count} and not entry.declined
        ops, run = ops_in(file), opened(file)
        if ending == ".onnx":
            assert ops[op] == ops["Loop"] == count
        else:
            assert not ops["BATCH_MATMUL"]
            assert ops["TANH"] == 8 * count * (1 + (op == "LSTM")) + (kind in ("LSTM", "GRU"))
        # LiteRT's reverse of a mask crashes on an empty batch.
        for x in hard_inputs()[: -1 if is_masked and ending == ".tflite" else None]:
            got = run(x=x)
            for key, want in original(x=x).items():
                assert_close(got[key], want)


W, R, B = normal(3, 6), normal(2, 6), normal(6)


def gru(mix):
    def cell(x, h):
        (z, r, n), (own_z, own_r, own_n) = tf.split(x @ W + B, 3, 1), tf.split(h @ R, 3, 1)
        return mix(tf.sigmoid(z + own_z), h, tf.tanh(tf.sigmoid(own_r + r) * (own_n + 1) + n))

    return cell


def rnn(x, h, weights=R):
    return tf.tanh(tf.concat([h, x], 1) @ tf.concat([weights, W], 0)[:, :2] + 0.5)


def by_hand(cell):
    def run(x, h):
        def step(t, h, total):
            h = cell(x[t], h)
            return t + 1, h, total + tf.reduce_sum(h)

        return tf.while_loop(lambda t, *_: t < tf.shape(x)[0], step, (0, h, 0.0))[1:]

    return run


CELLS = {
    "old state first": gru(lambda z, h, n: n + (h - n) * z),
    "new state first": gru(lambda z, h, n: (1 - z) * h + z * n),
    "plain": rnn,
    "masked": lambda x, h: tf.where(x[:, :1] > 0, rnn(x, h), h),
}
SIGNATURE = [f32(None, 2, 3), f32(2, 2)]
CALLS = [(normal(steps, 2, 3), normal(2, 2)) for steps in (9, 0, 1, 16)]


@both_passes
@pytest.mark.parametrize("cell", CELLS)
def test_cells_written_by_hand(name, cell):
    passes = f"fold-constants,{name},prune"
    outcome = testing.check(
        passes, by_hand(CELLS[cell]), *CALLS, signature=SIGNATURE, atol=1e-5, settles=False
    )
    assert sum(outcome.report.passes[1].changes.values()) == 1
    assert not PassManager(Options(name)).run(outcome.module).changed


@both_endings
@pytest.mark.parametrize("steps", [0, 1, 5, 8])
def test_a_fixed_number_of_steps(tmp_path, ending, steps):
    run, x, h = by_hand(CELLS["new state first"]), normal(steps, 2, 3), normal(2, 2)
    source = save(tmp_path / "in", lambda h: {"y": run(x * h[0, 0], h)[0]}, h=f32(2, 2))
    tfx_passes.convert(source, tmp_path / f"out{ending}", check=False)
    assert_close(opened(tmp_path / f"out{ending}")(h=h)["y"], run(x * h[0, 0], tf.constant(h))[0])


@both_passes
@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        (lambda x, h: tf.tanh(x @ W[:, :2] + h * h), "neither a product nor a bias"),
        (lambda x, h: tf.where(h[:, :1] > 0, tf.tanh(x @ W[:, :2] + h @ R[:, :2]), h), "masked"),
        (gru(lambda z, h, n: z * h + (1 - z) * tf.tanh(h @ R[:, :2])), "no reset gate"),
    ],
)
def test_other_cells_are_declined(name, cell, reason):
    testing.assert_declines(name, by_hand(cell), CALLS[0], signature=SIGNATURE, reason=reason)


@both_passes
def test_weights_that_can_change_are_declined(name):
    weights = tf.Variable(R[:, :2])
    run = by_hand(lambda x, h: tf.tanh(x @ W[:, :2] + h @ weights))
    testing.assert_declines(name, run, CALLS[0], signature=SIGNATURE, reason="is not constant")


@both_passes
def test_weights_that_are_passed_to_the_loop(name):
    def run(x, h):
        w, r = tf.constant(W[:, :2]), tf.constant(R[:, :2])
        return by_hand(lambda x, h: tf.tanh(x @ w + h @ r))(x, h)

    testing.assert_fires(name, run, *CALLS, signature=SIGNATURE, atol=1e-5)


def test_onnx_declines_weights_that_could_overflow():
    run = by_hand(lambda x, h: tf.tanh(x @ W[:, :2] + h @ (1e30 * R[:, :2])))
    testing.assert_declines(PASSES[".onnx"], run, CALLS[0], signature=SIGNATURE, reason="huge")
