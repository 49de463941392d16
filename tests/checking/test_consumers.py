import logging
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.support import f32, normal, save
from tfx_passes.checking.consumers import CONSUMERS, StatefulModel, open_model
from tfx_passes.errors import cause_of


@pytest.fixture(scope="module")
def with_state(tmp_path_factory):
    """`add` updates the total, `peek` only reads it, and `double` does not have it."""
    path = tmp_path_factory.mktemp("state") / "model"
    x, total = tf.TensorSpec([None], name="x"), tf.TensorSpec([], name="total")
    add = tf.function(lambda x, total: {"y": x + total, "next_total": total + tf.reduce_sum(x)})
    signatures = {
        "add": add.get_concrete_function(x, total),
        "peek": tf.function(lambda total: {"y": -total}).get_concrete_function(total),
        "double": tf.function(lambda x: {"y": 2 * x}).get_concrete_function(x),
    }
    tf.saved_model.save(tf.Module(), str(path), signatures)
    (path / "assets.extra").mkdir()
    np.savez(path / "assets.extra" / "initial_state.npz", total=np.float32(10))
    return path


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_state_is_carried_and_shared_between_signatures(consumer, with_state):
    before = (list(sys.argv), list(logging.root.handlers), logging.root.level)
    model = StatefulModel(consumer, with_state)
    assert model({"x": np.float32([1, 2])}, "add")["y"].tolist() == [11, 12]
    assert model({"x": np.float32([5])}, "double") == {"y": 10}
    assert model({"x": np.float32([4])}, "add") == {"y": 17}
    assert model({}, "peek") == {"y": -17}
    assert (sys.argv, logging.root.handlers, logging.root.level) == before


@pytest.mark.parametrize("consumer", ["tf", "tflite", "onnx"])
def test_strings_are_bytes_in_every_consumer(consumer, tmp_path):
    spec = tf.TensorSpec([None], tf.string)
    path = save(tmp_path / "m", lambda words: {"y": tf.gather(words, [1, 0])}, words=spec)
    outputs = open_model(consumer, path)({"words": np.array([b"a", "é".encode()], object)})
    assert outputs["y"].tolist() == ["é".encode(), b"a"]


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_an_empty_output_can_be_read(consumer, tmp_path):
    def serve(x):
        return {"y": x[: tf.shape(x)[0] - 1], "z": -x}

    path = save(tmp_path / "m", serve, x=f32(None, 2))
    outputs = open_model(consumer, path)({"x": np.float32([[1, 2]])})
    assert (outputs["y"].shape, outputs["y"].dtype) == ((0, 2), np.float32)
    assert outputs["z"].tolist() == [[-1, -2]]


@pytest.mark.parametrize("consumer", ["tflite", "onnx", "xla"])
def test_a_rejection_comes_down_to_one_line_that_names_the_op(consumer, tmp_path):
    path = save(tmp_path / "m", lambda x: {"y": tf.linalg.logm(tf.complex(x, x))}, x=f32(2, 2))
    with pytest.raises(Exception, match=r"MatrixLogarithm|Complex") as caught:
        open_model(consumer, path)({"x": normal(2, 2)})
    cause = cause_of(caught.value)
    assert "MatrixLogarithm" in cause or "Complex" in cause
    assert "\n" not in cause
