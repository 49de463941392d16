import itertools
from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.converting.support import ops_in
from tests.support import f32, normal, save
from tfx_passes import testing
from tfx_passes.checking.consumers import open_model
from tfx_passes.ir import loops_in

PASS = "expose-lstm-to-onnx"
X = normal(5, 2, 3)


def handwritten(order="ifgo", skipped=0):
    def run(x):
        def step(t, h, c, outputs):
            z = tf.nn.bias_add(rows.read(t) @ normal(3, 8) + h @ normal(2, 8), normal(8))
            gates = dict(zip(order, tf.split(z, 4, 1), strict=True))
            c = tf.sigmoid(gates["f"]) * c + tf.sigmoid(gates["i"]) * tf.tanh(gates["g"])
            h = tf.sigmoid(gates["o"]) * tf.tanh(c)
            return t + 1, h, c, outputs.write(t, h)

        rows, state = tf.TensorArray(tf.float32, 5).unstack(x), tf.zeros([2, 2])
        start = skipped, state, state, tf.TensorArray(tf.float32, 5)
        return {"y": tf.while_loop(lambda t, *_: t < 5, step, start)[3].stack()}

    return run


def through_onnx(tmp_path, source, *inputs):
    """How many LSTMs were exposed, once the values are seen to be right."""
    report = tfx_passes.transform_saved_model(source, tmp_path / "out", target="onnx", verify=True)
    original, *others = (
        open_model(*model)
        for model in [("tf", source), ("tf", tmp_path / "out"), ("onnx", tmp_path / "out")]
    )
    for run, x in itertools.product(others, inputs):
        expected = original({"x": x})
        for name, actual in run({"x": x}).items():
            np.testing.assert_allclose(actual, expected[name], 1e-4, 1e-5, strict=True)
    return next(
        entry.changes.get("LSTMs exposed", 0) for entry in report.passes if entry.name == PASS
    )


def test_moves_the_weights_out():
    outcome = testing.check(f"prune,{PASS},prune", handwritten(), (X,))
    assert outcome.report.passes[1].changes == {"LSTMs exposed": 1}
    body = loops_in(outcome.module.graph)[0].body
    assert {node.inputs[1] for node in body.nodes if node.op == "MatMul"} <= set(body.params)


def test_declines_a_loop_that_skips_a_step():
    outcome = testing.check(f"prune,{PASS}", handwritten(skipped=1), (X,))
    assert not outcome.report.passes[1].changed
    assert "not one pass" in outcome.report.declined[0].reason


def test_another_gate_order_stays_a_loop(tmp_path):
    source = save(tmp_path / "in", handwritten("igfo"), x=f32(5, 2, 3))
    assert through_onnx(tmp_path, source, X) == 0


@pytest.mark.parametrize(
    "options", [{"return_sequences": True}, {"use_bias": False, "go_backwards": True}]
)
def test_tf2onnx_makes_its_own_op_of_a_keras_lstm(tmp_path, monkeypatch, options):
    import onnxruntime

    layer = keras.layers.LSTM(4, return_state=True, **options)
    layer.build((None, None, 3))
    variables = [variable.value for variable in layer.variables]
    source = save(
        tmp_path / "in",
        lambda x: dict(zip("yhc", layer(x), strict=True)),
        variables,
        x=f32(None, None, 3),
    )
    ops, session = Counter(), onnxruntime.InferenceSession

    def recording(file, **options):
        ops.update(ops_in(file))
        return session(file, **options)

    monkeypatch.setattr(onnxruntime, "InferenceSession", recording)
    with_nan = np.where(X > 1, np.nan, X)
    assert through_onnx(tmp_path, source, X, with_nan) == 1
    assert (ops["LSTM"], ops["Loop"]) == (1, 1)
