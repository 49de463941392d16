"""``differentiate`` and ``add-train-step``."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.converting.support import both_endings, opened
from tests.support import f32, i32, normal, save, slow
from tfx_passes import RefusedError, UsageError
from tfx_passes.checking.consumers import StatefulModel, open_model

SALIENCY = "differentiate{of=y wrt=x}"


def recurrent(outputs=2):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.GRU(4, name="gru"), keras.layers.Dense(outputs, name="head")]
    return keras.Sequential([keras.Input([None, 3]), *layers], name="net")


def exported(path, model):
    return save(
        path, lambda x: {"y": model(x)}, [v.value for v in model.variables], x=f32(None, None, 3)
    )


def slopes(function, x, *others):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, [x, *others])


@pytest.mark.parametrize("target", [None, "tf", "frozen", "tflite", "xla", *slow(["onnx"])])
def test_the_saliency_of_an_rnn_goes_through_each_target(tmp_path, target):
    model, x, out = recurrent(), normal(2, 5, 3), tmp_path / "out"
    tfx_passes.transform_saved_model(exported(tmp_path / "in", model), out, SALIENCY, target)
    found = open_model(target if target in ("tflite", "onnx", "xla") else "tf", out)({"x": x})
    np.testing.assert_allclose(found["y"], model(x), atol=1e-5)
    np.testing.assert_allclose(found["grad_x"], slopes(model, x)[0], atol=1e-5)


def test_each_trainable_variable_gets_a_gradient_once(tmp_path):
    model, x, passes = recurrent(), normal(2, 5, 3), "differentiate{of=y wrt=variables}"
    tfx_passes.transform_saved_model(exported(tmp_path / "in", model), tmp_path / "out", passes)
    found = open_model("tf", tmp_path / "out")({"x": x})
    assert len(found) == 1 + len(model.trainable_variables)
    expected = slopes(model, x, model.layers[-1].kernel)[1]
    np.testing.assert_allclose(found["grad_net_head_kernel"], expected, atol=1e-5)
    again = tfx_passes.transform_saved_model(tmp_path / "out", tmp_path / "again", passes)
    assert not again.changed and "already" in str(again.declined)


@tf.custom_gradient
def straight_through(x):
    scale = tf.cos(x)
    return tf.round(x), lambda upstream: upstream * scale


def test_repaired_gradients_safe_selects_and_saved_custom_gradients_are_used(tmp_path):
    def serve(x):
        return {"y": tf.math.cumprod(x) + tf.where(x > 1, tf.math.log(x), x) + straight_through(x)}

    tfx_passes.transform_saved_model(
        save(tmp_path / "in", serve, x=f32(3)), tmp_path / "out", SALIENCY
    )
    x = np.float32([2, 0, 3])
    found = open_model("tf", tmp_path / "out")({"x": x})["grad_x"]
    np.testing.assert_allclose(found, np.array([1.5, 9, 1 / 3]) + np.cos(x), rtol=1e-6)
    with pytest.raises(RefusedError, match=r"custom gradient .* is not in the model"):
        tfx_passes.transform_saved_model(
            tmp_path / "in", tmp_path / "2", f"freeze,keep-signatures,{SALIENCY}"
        )


@pytest.mark.parametrize(
    "passes, message",
    [
        ("differentiate{of=z wrt=x}", "no signature has an output 'z'"),
        ("differentiate{of=y wrt=n}", "no float input 'n'"),
        ("differentiate{of=count wrt=x}", "'count' is int32"),
        ("add-train-step{of=y}", "none that is trainable"),
        ("add-train-step{of=y loss=hinge}", "loss is one of"),
    ],
)
def test_a_wrong_name_gets_a_message(tmp_path, passes, message):
    source = save(tmp_path / "in", lambda x, n: {"y": x * 2, "count": n + 1}, x=f32(2), n=i32())
    with pytest.raises(UsageError, match=message):
        tfx_passes.transform_saved_model(source, tmp_path / "out", passes)


@both_endings
def test_twenty_adam_steps_follow_keras(tmp_path, ending):
    model, file = recurrent(3), tmp_path / f"model{ending}"
    passes = "add-train-step{of=y loss=cross-entropy optimizer=adam learning-rate=0.02}"
    signature = "train" if ending == ".onnx" else None
    report = tfx_passes.convert(exported(tmp_path / "in", model), file, passes, signature=signature)
    assert "agree" in str(report)
    model.compile(keras.optimizers.Adam(0.02), keras.losses.SparseCategoricalCrossentropy(True))
    train, state = opened(file, "train"), dict(np.load(f"{file}.state.npz"))
    for step in range(20):
        x, labels = normal(6, 4, 3, seed=step), np.int32([0, 1, 2, 2, 1, step % 3])
        outputs = train(x=x, labels=labels, **state)
        state = {name: np.array(outputs[f"next_{name}"]) for name in state}
        model.reset_metrics()
        assert outputs["loss"] == pytest.approx(float(model.train_on_batch(x, labels)), abs=1e-3)
    if ending == ".tflite":
        np.testing.assert_allclose(opened(file)(x=x, **state)["y"], model(x), atol=1e-3)


def test_only_the_chosen_variables_are_trained(tmp_path):
    model, out, passes = (
        recurrent(),
        tmp_path / "out",
        "add-train-step{of=y variables=head learning-rate=0.1}",
    )
    tfx_passes.transform_saved_model(exported(tmp_path / "in", model), out, passes)
    x, labels, run = normal(4, 5, 3), normal(4, 2), StatefulModel("tf", out)
    model.layers[0].trainable = False
    model.compile(keras.optimizers.SGD(0.1), "mse")
    assert run({"x": x, "labels": labels}, "train")["loss"] == pytest.approx(
        float(model.train_on_batch(x, labels))
    )
    np.testing.assert_allclose(run({"x": x})["y"], model(x), atol=1e-5)
    again = tfx_passes.transform_saved_model(out, tmp_path / "again", passes)
    assert not again.changed and "a signature 'train'" in str(again.declined)
