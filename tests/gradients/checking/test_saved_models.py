import numpy as np
import pytest
import tensorflow as tf

import gradients
from tests.gradients.checking.faults import normal
from tfx_passes.checking.gradients import check_saved_model
from tfx_passes.errors import ModelError, UsageError


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    module = tf.Module()
    module.table = tf.Variable(np.float32(normal(6, 3)), name="table")
    rows = tf.TensorSpec([None, 3])

    def good(x, ids):
        return tf.scan(lambda a, b: tf.tanh(a + b), x) * tf.reduce_sum(tf.gather(module.table, ids))

    def frozen(x):
        return x @ tf.transpose(module.table + tf.stop_gradient(module.table))

    functions = {
        "good": (good, rows, tf.TensorSpec([None], tf.int32)),
        "frozen": (frozen, rows),
        "norm": (lambda x: tf.sqrt(tf.reduce_sum(x * x)), rows),
        "random": (lambda x: x * tf.random.normal(tf.shape(x)), rows),
        "hue": (lambda x: tf.image.adjust_hue(tf.sigmoid(x)[None], 0.1), rows),
    }
    signatures = {
        name: tf.function(fn).get_concrete_function(*specs)
        for name, (fn, *specs) in functions.items()
    }
    path = tmp_path_factory.mktemp("model")
    tf.saved_model.save(module, str(path), signatures)
    return path


def test_every_signature_gets_a_verdict(model):
    text, failure = check_saved_model(model)
    for line in ("'good' on seeded inputs: ok", "'random' on seeded inputs: not checked"):
        assert line in text
    assert "'frozen' on seeded inputs: FAILED" in text
    assert (failure.input, failure.op_type) == ("variable 'table'", "StopGradient")


def test_second_order_of_one_signature(model):
    text, failure = check_saved_model(model, signature="good", order=2)
    assert failure is None
    assert "to order 2" in text
    assert "of 2 inputs" in text


def test_given_inputs_are_used(model, tmp_path):
    np.savez(tmp_path / "zeros.npz", x=np.zeros((1, 3)))
    assert check_saved_model(model, signature="norm")[1] is None
    text, failure = check_saved_model(model, signature="norm", inputs=tmp_path / "zeros.npz")
    assert "zeros.npz': FAILED" in text
    assert (failure.kind, failure.op_type) == ("not finite", "Sqrt")


def test_with_our_gradients(model):
    assert check_saved_model(model, signature="hue")[1].op_type == "AdjustHue"
    try:
        assert check_saved_model(model, signature="hue", install=True)[1] is None
    finally:
        gradients.uninstall()


def test_bad_input(model, tmp_path):
    with pytest.raises(ModelError, match="is not a SavedModel"):
        check_saved_model(tmp_path)
    with pytest.raises(UsageError, match="Did you mean 'good'"):
        check_saved_model(model, signature="goo")
    with pytest.raises(UsageError, match="no signature could be checked"):
        check_saved_model(model, signature="random")
    with pytest.raises(UsageError, match="itself rejects"):
        check_saved_model(model, signature="good", inputs={"x": np.ones((1, 3)), "ids": [9]})
