"""Models that start with text ops."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tfx_passes import CheckError, RefusedError
from tfx_passes import preprocessing as splitting

TEXTS = ["The cat, sat!", "a DOG and a cat sat on the Mat", "Élan"]


def classifier(**options):
    words = keras.layers.TextVectorization(**options)
    words.adapt(TEXTS[:2])
    text, age = keras.Input([1], dtype="string", name="text"), keras.Input([2], name="age")
    features = words(text)
    if "output_mode" not in options:
        features = keras.layers.GRU(3)(keras.layers.Embedding(30, 4, mask_zero=True)(features))
    joined = keras.layers.Concatenate()([keras.layers.Flatten()(features), age])
    return keras.Model({"text": text, "age": age}, {"score": keras.layers.Dense(2)(joined)})


def run_usage(report, **values):
    """The code that the report shows, with values in the place of its dots."""
    code = report.usage
    for name in values:
        code = code.replace(f"{name!r}: ...", f"{name!r}: {name}")
    exec(code, values)
    return values["outputs"], values["inputs"]


@pytest.mark.parametrize(
    "ending, options",
    [(".tflite", {}), (".onnx", {"ngrams": 2}), (".tflite", {"output_mode": "tf_idf"})],
)
def test_text_vectorization_goes_to_a_saved_model(tmp_path, ending, options):
    model, file = classifier(**options), tmp_path / f"model{ending}"
    report = tfx_passes.convert(model, file)
    assert sorted(tmp_path.iterdir()) == [file, tmp_path / f"model{ending}.preprocessing"]
    assert "has no text ops" in str(report) and "agree" in str(report)
    text, age = [[line] for line in TEXTS], np.ones([3, 2], np.float32)
    outputs, inputs = run_usage(report, text=text, age=age)
    assert inputs.keys() == {"age", "preprocessed"}
    expected = model({"text": tf.constant(text), "age": tf.constant(age)})["score"]
    np.testing.assert_allclose(outputs["score"], expected, atol=1e-5)


def hashed(finish=lambda y: y):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "name")])
    def score(name):
        ids = tf.strings.to_hash_bucket_fast(tf.strings.lower(name), 50)
        return {"y": finish(tf.gather(np.arange(50, dtype=np.float32) / 7, ids))}

    return score


def test_the_passes_run_before_the_split(tmp_path):
    report = tfx_passes.convert(hashed(), tmp_path / "m.onnx", passes="rename{name=who}")
    outputs, _ = run_usage(report, who=["Ada"])
    np.testing.assert_allclose(outputs["y"], hashed()(["ada"])["y"])


def test_the_two_parts_are_checked_together(tmp_path, monkeypatch):
    write = splitting.write_saved_model

    def with_other_buckets(model, folder):
        for node in (node for function in model.module.functions() for node in function.nodes):
            if "num_buckets" in node.attrs:
                node.attrs["num_buckets"] = 49
        write(model, folder)

    monkeypatch.setattr(splitting, "write_saved_model", with_other_buckets)
    with pytest.raises(CheckError, match="'y'"):
        tfx_passes.convert(hashed(), tmp_path / "m.tflite")
    assert not list(tmp_path.iterdir())


def test_another_op_in_the_way_is_named_and_nothing_is_written(tmp_path):
    with pytest.raises(RefusedError, match="Dawsn node"):
        tfx_passes.convert(hashed(tf.math.special.dawsn), tmp_path / "m.tflite")
    assert not list(tmp_path.iterdir())


def test_a_model_of_text_ops_alone_is_refused(tmp_path):
    length = tf.function(
        lambda x: tf.strings.length(x), input_signature=[tf.TensorSpec([None], tf.string)]
    )
    with pytest.raises(RefusedError, match="StringLength node"):
        tfx_passes.convert(length, tmp_path / "m.tflite")
