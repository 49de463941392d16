"""Whole models through the real converters."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.backends.models import MODELS
from tests.support import f32, i32, normal, save, slow
from tfx_passes.checking.consumers import open_model

# No bound can be derived for these.
NEED_CAPACITY = {"record_until_quiet", "strip_padding_and_pool", "permute"}
# The stock converters take long over these. `test_files.py` has them in every run.
LARGE = [
    "convolutional_lstm", "exported_masked_gru_with_dropout", "gradient_of_a_branch_in_a_loop",
    "lstm_saliency", "map_in_a_map",
]  # fmt: skip


@pytest.mark.parametrize("name", [*(name for name in MODELS if name not in LARGE), *slow(LARGE)])
def test_every_target_computes_the_same(tmp_path, name):
    source = tmp_path / "source"
    feeds = MODELS[name](source)
    original = open_model("tf", source)
    expected = [original(feed) for feed in feeds]
    for target in ("tf", "tflite", "onnx", "xla"):
        capacity = 64 if name in NEED_CAPACITY else None
        tfx_passes.transform_saved_model(
            source, tmp_path / target, None, target, capacity, verify=True
        )
        run = open_model(target, tmp_path / target)
        for feed, outputs in zip(feeds, expected, strict=True):
            actual = run(feed)
            assert actual.keys() == outputs.keys()
            for key, want in outputs.items():
                np.testing.assert_allclose(
                    actual[key], want, 1e-4, 1e-5, err_msg=f"{target} {key}", strict=True
                )


def test_a_table_survives_but_xla_refuses_its_strings(tmp_path):
    vocabulary = tmp_path / "words.txt"
    vocabulary.write_text("north\nsouth\n")
    whole, number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
    initializer = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, whole, tf.int64, number)
    table, embedding = tf.lookup.StaticHashTable(initializer, 2), tf.Variable(normal(3, 2))

    def serve(words):
        return {"y": tf.scan(tf.add, tf.gather(embedding, table.lookup(words)))}

    source = save(
        tmp_path / "source", serve, [table, embedding], words=tf.TensorSpec([None], tf.string)
    )
    feed = {"words": np.array([b"south", b"east", b"north"], object)}
    for target in ("tflite", "onnx"):
        tfx_passes.transform_saved_model(source, tmp_path / target, target=target)
        actual = open_model(target, tmp_path / target)(feed)["y"]
        np.testing.assert_allclose(actual, np.cumsum(embedding.numpy()[[1, 2, 0]], 0), 1e-5)
    with pytest.raises(tfx_passes.RefusedError, match="no string type"):
        tfx_passes.transform_saved_model(source, tmp_path / "xla", target="xla")


def test_a_grouped_convolution_stays_compiled_for_xla(tmp_path):
    model = keras.Sequential([keras.Input([5, 5, 4]), keras.layers.Conv2D(4, 3, groups=2)])
    model.export(tmp_path / "in", verbose=False)
    report = tfx_passes.transform_saved_model(
        tmp_path / "in", tmp_path / "out", target="xla", check=True
    )
    assert "in XLA" in report.checks[-1]


@pytest.mark.parametrize(
    "between",
    [
        lambda x: x,
        lambda x: tf.nn.bias_add(x, tf.zeros(4)),
        lambda x: tf.stop_gradient(1 * x[:, :, :]),
        lambda x: tf.transpose(x, [0, 1, 2]) - 0,
    ],
)
def test_reshapes_in_a_row_keep_their_unknown_sizes_in_onnx(tmp_path, between):
    def serve(x, sizes):
        wide = between(tf.reshape(x, [sizes[0], sizes[1], 4]))
        return {"y": tf.reshape(wide, [tf.shape(wide)[0], tf.shape(wide)[1], 2, 2])}

    source = save(tmp_path / "in", serve, x=f32(None, None, 4), sizes=i32(2))
    tfx_passes.transform_saved_model(source, tmp_path / "out", target="onnx")
    x = normal(2, 3, 4)
    got = open_model("onnx", tmp_path / "out")({"x": x, "sizes": np.int32([3, 2])})["y"]
    np.testing.assert_array_equal(got, x.reshape(3, 2, 2, 2))
