"""Whole TF1 SavedModels, in a session and in the converters."""

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.controlflow.v1.support import BOTH, assert_declined, assert_same, tf1, v1_graph
from tests.support import f32, normal, saved_ops
from tests.support import save as save_tf2
from tfx_passes.checking.consumers import open_model
from tfx_passes.formats.saved_model.model import read_saved_model


def save(path, fn, shape):
    with v1_graph(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, shape, "x")
        y = fn(x)
        session.run(tf1.global_variables_initializer())
        tf1.saved_model.simple_save(session, str(path), {"x": x}, {"y": y})
    return path


def serve(path, inputs, train_with=None):
    with tf.Graph().as_default(), tf1.Session() as session:
        meta_graph = tf1.saved_model.load(session, ["serve"], str(path))
        if train_with:
            session.run(tf1.get_collection("train_op"), train_with)
        output = meta_graph.signature_def["serving_default"].outputs["y"].name
        return [session.run(output, {"x:0": x}) for x in inputs]


def rnn(x):
    w = tf1.Variable(normal(7, 4), use_resource=False)
    batch, time = tf.shape(x)[0], tf.shape(x)[1]
    steps = tf.TensorArray(tf.float32, time).unstack(tf.transpose(x, [1, 0, 2]))

    def step(t, h, out):
        h = tf.tanh(tf.concat([steps.read(t), h], 1) @ w)
        return t + 1, h, out.write(t, h)

    initial = (0, tf.zeros([batch, 4]), tf.TensorArray(tf.float32, time))
    return tf1.while_loop(lambda t, *_: t < time, step, initial)[2].stack()


def cond_in_map(x):
    w = tf1.Variable(normal(3), use_resource=True)

    def gate(row):
        return tf1.cond(tf.reduce_sum(row) > 0, lambda: tf.tanh(row * w), lambda: row - 1.0)

    return tf1.map_fn(gate, x)


SEQUENCES = [normal(2, 5, 3), normal(1, 1, 3)]


def test_a_model_with_its_training_graph_serves_without_labels_and_still_trains(tmp_path):
    def fn(x):
        scale = tf1.Variable(2.0, use_resource=True)
        hidden = rnn(x)
        y = tf1.cond(x[0, 0, 0] > 0, lambda: tf.exp(hidden) * scale, lambda: hidden * scale)
        loss = tf.reduce_mean(tf.square(y - tf1.placeholder(tf.float32, [], "label")))
        tf1.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
        return y

    source, result = save(tmp_path / "in", fn, [None, None, 3]), tmp_path / "out"
    report = tfx_passes.transform_saved_model(source, result, BOTH)
    assert not report.declined
    assert not {"Switch", "TensorArrayV3", "StackV2"} & saved_ops(result).keys()
    assert_same(serve(result, SEQUENCES), serve(source, SEQUENCES))
    batch = {"x:0": SEQUENCES[0], "label:0": 1.0}
    assert_same(serve(result, SEQUENCES, batch), serve(source, SEQUENCES, batch))


def test_a_loop_that_needs_more_inputs_for_training_is_declined(tmp_path):
    def fn(x):
        label = tf1.placeholder(tf.float32, [], "label")
        body = lambda y, loss: (y * 2.0, loss + y - label)  # noqa: E731
        y, loss = tf1.while_loop(lambda y, _: y < 9.0, body, (x, 0.0))
        tf1.add_to_collection("losses", loss)
        return y

    source = save(tmp_path / "in", fn, [])
    assert_declined(read_saved_model(source).module, "keep-signatures", "label")
    tfx_passes.transform_saved_model(source, tmp_path / "out", ["keep-signatures", *BOTH])
    assert serve(tmp_path / "out", [3.0]) == [12.0]


def test_a_collected_node_inside_a_branch_is_declined(tmp_path):
    def branch(x):
        tf1.add_to_collection("activations", y := tf.exp(x, "culprit"))
        return y

    source = save(tmp_path / "in", lambda x: tf1.cond(x > 0, lambda: branch(x), lambda: x), [])
    assert_declined(read_saved_model(source).module, "keep-signatures", "cond/culprit")


def test_a_tf1_model_inside_a_tf2_one(tmp_path):
    inner = tf.saved_model.load(str(save(tmp_path / "tf1", cond_in_map, [None, 3])))
    call = inner.signatures["serving_default"]
    source = save_tf2(tmp_path / "in", lambda x: call(x=x), [inner], x=f32(None, 3))
    report = tfx_passes.transform_saved_model(source, tmp_path / "out", BOTH)
    assert not report.declined
    assert not {"Switch", "TensorArrayV3"} & saved_ops(tmp_path / "out").keys()
    x = normal(6, 3)
    assert_same(open_model("tf", tmp_path / "out")({"x": x}), call(x=tf.constant(x)))


def running_sum(x):
    """Reads and writes reference variables inside a loop and a branch."""
    total, signs = (tf1.Variable(value, use_resource=False) for value in (1.0, [0.0, 0.0]))

    def body(i, y):
        with tf.control_dependencies([y]):
            update = tf1.assign_add(total, x[i])
        with tf.control_dependencies([update]):
            return i + 1, y + total

    y = tf1.while_loop(lambda i, _: i < 3, body, (0, 0.0))[1]
    count = lambda: tf1.scatter_add(signs, [1], [1.0])[1]  # noqa: E731
    return y * tf1.cond(x[0] > 0, count, lambda: signs[1] - 2.0)


@pytest.mark.parametrize("to_resources", [False, True])
def test_written_reference_variables(tmp_path, to_resources):
    source, result = save(tmp_path / "in", running_sum, [3]), tmp_path / "out"
    passes = [*BOTH, *["convert-reference-variables"] * to_resources, "prune"]
    assert not tfx_passes.transform_saved_model(source, result, passes).declined
    assert saved_ops(result)["VarHandleOp"] == 2 * to_resources
    inputs = [[1.0, 2.0, 3.0], [-1.0, 0.5, 4.0], [2.0, 2.0, 2.0]]
    assert_same(serve(result, inputs), serve(source, inputs))
    assert not tfx_passes.transform_saved_model(result, tmp_path / "again", passes[:-1]).changed


def test_references_in_tf1_control_flow_are_declined(tmp_path):
    module = read_saved_model(save(tmp_path / "in", running_sum, [3])).module
    assert_declined(module, "functionalize", "return", ["convert-reference-variables"])


@pytest.mark.parametrize("target", ["tflite", "onnx", "xla"])
@pytest.mark.parametrize(
    ("fn", "shape", "inputs"),
    [(rnn, [None, None, 3], SEQUENCES), (cond_in_map, [None, 3], [normal(6, 3), normal(1, 3)])],
    ids=["rnn", "cond_in_map"],
)
def test_consumers_run_the_result(tmp_path, fn, shape, inputs, target):
    source = save(tmp_path / "in", fn, shape)
    tfx_passes.transform_saved_model(source, tmp_path / "out", target=target)
    run = open_model(target, tmp_path / "out")
    for x, expected in zip(inputs, serve(source, inputs), strict=True):
        np.testing.assert_allclose(run({"x": x})["y"], expected, rtol=1e-4, atol=1e-5)
