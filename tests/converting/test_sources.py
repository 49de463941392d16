"""Models as users have them, and the advice for those that are refused."""

import shlex

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.converting.support import assert_close, both_endings, opened
from tests.support import f32, normal, save
from tfx_passes import ModelError, RefusedError, UsageError

X = normal(2, 3)


class Scale(tf.Module):
    def __init__(self):
        self.factor = tf.Variable(3.0)

    @tf.function(input_signature=[f32(None, 3)])
    def __call__(self, x):
        return x * self.factor


def keras_with_own_code():
    class Half(keras.layers.Layer):
        def call(self, x):
            return x / 2

    x = keras.Input([3], name="x")
    return keras.Model(x, keras.layers.Lambda(lambda t: t * 6)(Half()(x)))


def loaded(tmp_path):
    module = Scale()
    return tf.saved_model.load(
        save(tmp_path / "in", lambda x: {"y": module(x)}, [module], x=f32(None, 3))
    )


SOURCES = {
    "keras": lambda _: keras_with_own_code(),
    "module": lambda _: Scale(),
    "function": lambda _: tf.function(lambda x, m=Scale(): m(x), [f32(None, 3)]),  # noqa: B008
    "concrete": lambda _: tf.function(lambda x: 3 * x).get_concrete_function(f32(None, 3)),
    "loaded": loaded,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_live_models(tmp_path, kind):
    tfx_passes.convert(SOURCES[kind](tmp_path), tmp_path / "out.onnx")
    (y,) = opened(tmp_path / "out.onnx")(x=X).values()
    assert_close(y, 3 * X)


def test_a_function_takes_its_types_from_the_inputs(tmp_path):
    function = tf.function(lambda x: {"y": -x})
    with pytest.raises(UsageError, match="input_signature, or pass inputs="):
        tfx_passes.convert(function, tmp_path / "out.tflite")
    report = tfx_passes.convert(function, tmp_path / "out.tflite", inputs=[{"x": X}, {"x": X[:1]}])
    assert "float32[?,3]" in report.usage


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        (lambda x: x, UsageError, "a function is no model"),
        (tf.Module(), UsageError, "has no tf.function"),
        (keras.Sequential([keras.layers.Dense(2)]), ModelError, "cannot be exported.* built"),
        ("nowhere", ModelError, "does not exist"),
    ],
)
def test_what_is_no_model(tmp_path, source, error, words):
    with pytest.raises(error, match=words):
        tfx_passes.convert(source, tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


def stuck(x):
    return tf.linalg.sqrtm(x)


ENDS = {
    "start": (
        lambda x: {"y": tf.tanh(tf.sin(tf.cos(stuck(x)) * 2) + 1)},
        "cut{inputs=PartitionedCall/MatrixSquareRoot:0}",
    ),
    "end": (
        lambda x: {"y": stuck(tf.tanh(tf.sin(x * 2) + 1))},
        "cut{outputs=PartitionedCall/Tanh:0}",
    ),
    "one output": (lambda x: {"y": stuck(x), "z": tf.tanh(tf.sin(x) + 1)}, "cut{outputs=z}"),
    "in a call": (
        lambda x: {"y": tf.function(lambda t: stuck(tf.tanh(t)))(tf.sin(x * 2) + 1)},
        "cut{outputs=PartitionedCall/PartitionedCall/Tanh:0}",
    ),
}


@pytest.mark.parametrize("where", ENDS)
def test_a_refusal_gives_the_cut_that_works(tmp_path, where):
    function, expected = ENDS[where]
    source = save(tmp_path / "in", function, x=f32(3, 3))
    with pytest.raises(RefusedError, match="cut it off with --passes=") as caught:
        tfx_passes.convert(source, tmp_path / "out.tflite")
    cut = shlex.split(str(caught.value).partition("--passes=")[2])[0]
    assert cut == expected
    tfx_passes.convert(source, tmp_path / "out.tflite", cut, check=False)
    with pytest.raises(RefusedError, match="--allow-ops=MatrixSquareRoot") as caught:
        tfx_passes.transform_saved_model(source, tmp_path / "out", target="onnx")
    assert expected in str(caught.value)


@both_endings
def test_no_cut_is_offered_where_none_helps(tmp_path, ending):
    source = save(tmp_path / "in", lambda x: {"y": stuck(x)}, x=f32(3, 3))
    with pytest.raises(RefusedError, match=r"MatrixSquareRoot node .*; replace it in the model$"):
        tfx_passes.convert(source, tmp_path / f"out{ending}")


def test_the_file_and_its_state_are_no_more_readable_than_the_model(tmp_path):
    total = tf.Variable(1.0, name="total")
    source = save(tmp_path / "in", lambda x: {"y": total.assign_add(x)}, [total], x=f32())
    source.chmod(0o700)
    tfx_passes.convert(source, tmp_path / "new/out.onnx")
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "new").iterdir()] == [0o600] * 2
    assert np.load(tmp_path / "new/out.onnx.state.npz")["total"] == 1


@both_endings
def test_a_stateful_keras_layer_keeps_its_batch_size_and_its_state(tmp_path, ending):
    x = keras.Input(batch_shape=[1, None, 3], name="x")
    model = keras.Model({"x": x}, keras.layers.GRU(4, stateful=True)(x))
    assert not tfx_passes.convert(model, tmp_path / f"out{ending}").gaps
    (state,) = np.load(tmp_path / f"out{ending}.state.npz").values()
    assert state.shape == (1, 4)
