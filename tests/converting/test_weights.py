"""Each weight is stored once, whatever reads it."""

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.converting.support import ops_in
from tests.support import f32, normal, saved_ops
from tfx_passes.analysis.weights import equal_constants
from tfx_passes.formats.disk.outputs import bytes_in
from tfx_passes.formats.saved_model.model import read_saved_model

SIZE = 256
WEIGHTS = normal(SIZE, SIZE) / 16


def repeated(x, step):
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], lambda i, y: (i + 1, step(y)), (0, x))[1]


def in_loops_and_branches(x, w):
    x = repeated(tf.tanh(x @ w), lambda y: tf.nn.relu(y @ w))
    return tf.cond(x[0, 0] > 0, lambda: x @ w, lambda: repeated(x, lambda y: tf.sin(y @ w)))


def tied_embedding(x, w):
    def step(y):
        return tf.gather(w, tf.argmax(y, 1)) @ tf.transpose(w)

    return repeated(step(x), step)


READERS = {
    "loops and branches": in_loops_and_branches,
    "tied embedding": tied_embedding,
    "tied in a list": lambda x, w: tf.matmul(tf.gather(w, [tf.argmax(x, 1)]), [w], False, True),
    "tied einsum": lambda x, w: tf.einsum("bd,vd->bv", tf.gather(w, tf.argmax(x, 1)), w),
    "both layouts": lambda x, w: tf.matmul(tf.tanh(x @ w), w, transpose_b=True),
    "folded alike": lambda x, w: repeated(x @ tf.reverse(w, [0]), lambda y: y @ tf.reverse(w, [0])),
    "folded otherwise": lambda x, w: x @ tf.sin(w) + x @ tf.cos(w) + x @ w,
    "scaled once": lambda x, w: tf.tanh(0.5 * (x @ w)) @ w,
}


def save_twice(path, reader, w):
    """Two signatures that read the weights."""
    root, spec = tf.Module(), [tf.TensorSpec(f32(None, SIZE).shape, name="x")]
    root.w = w
    first, second = (
        tf.function(lambda x, sign=sign: {"y": reader(sign * x, tf.convert_to_tensor(w))}, spec)
        for sign in (1.0, -1.0)
    )
    tf.saved_model.save(root, path, {"serving_default": first, "other": second})
    return path


@pytest.mark.parametrize("kind", READERS)
def test_in_both_files(tmp_path, kind):
    source = save_twice(tmp_path / "in", READERS[kind], tf.Variable(WEIGHTS))
    for name in ("out.tflite", "out.onnx"):
        report = tfx_passes.convert(source, tmp_path / name)
        assert WEIGHTS.nbytes < (tmp_path / name).stat().st_size < 1.2 * WEIGHTS.nbytes
        assert report.bytes_after == (tmp_path / name).stat().st_size
        assert f"kB before, {report.bytes_after / 1e3:.1f} kB after" in str(report)


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_in_a_transformed_model_that_the_stock_converter_takes(tmp_path, kind, target):
    source = save_twice(tmp_path / "in", READERS[kind], tf.Variable(WEIGHTS))
    check = kind in ("loops and branches", "tied embedding")
    tfx_passes.transform_saved_model(source, tmp_path / "out", target=target, check=check)
    assert WEIGHTS.nbytes < bytes_in(tmp_path / "out") < 1.5 * WEIGHTS.nbytes


def test_equal_constants_are_merged_and_passes_see_them_again(tmp_path):
    source = save_twice(tmp_path / "in", lambda x, _: repeated(x, lambda y: y @ WEIGHTS), [])
    assert bytes_in(source) > 2 * WEIGHTS.nbytes
    tfx_passes.transform_saved_model(source, tmp_path / "once", target="frozen", check=True)
    assert bytes_in(tmp_path / "once") < 1.2 * WEIGHTS.nbytes
    tfx_passes.transform_saved_model(tmp_path / "once", tmp_path / "twice", "infer-shapes")
    assert saved_ops(tmp_path / "twice") == saved_ops(tmp_path / "once")
    assert len(equal_constants(read_saved_model(tmp_path / "twice").module)) == 1
    run = tf.saved_model.load(tmp_path / "twice").signatures["other"]
    np.testing.assert_allclose(run(x=tf.ones([1, SIZE]))["y"][0], -WEIGHTS.sum(0), atol=1e-5)


@pytest.mark.parametrize("kind", ["tied embedding", "tied in a list", "tied einsum"])
def test_a_tied_weight_is_not_rearranged_in_each_call(tmp_path, kind):
    source = save_twice(tmp_path / "in", READERS[kind], tf.Variable(WEIGHTS))
    tfx_passes.convert(source, tmp_path / "out.tflite", check=False)
    ops = ops_in(tmp_path / "out.tflite")
    assert ops["FULLY_CONNECTED"] and not (ops["TRANSPOSE"] or ops["BATCH_MATMUL"])


@pytest.mark.parametrize("kind", ["loops and branches", "tied embedding", "folded alike"])
def test_a_large_model_for_tflites_converter_has_its_weights_apart(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("tfx_passes.formats.saved_model.stored_weights._MOST_BYTES", 1000)
    source = save_twice(tmp_path / "in", READERS[kind], tf.Variable(WEIGHTS))
    report = tfx_passes.transform_saved_model(source, tmp_path / "out", target="tflite", check=True)
    assert "the weights are in variables" in str(report)
    assert WEIGHTS.nbytes < bytes_in(tmp_path / "out/variables") < 1.1 * WEIGHTS.nbytes
    assert (tmp_path / "out/saved_model.pb").stat().st_size < WEIGHTS.nbytes / 2
    converted = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "out")).convert()
    (tmp_path / "out.tflite").write_bytes(converted)
    ops = ops_in(tmp_path / "out.tflite")
    assert ops["FULLY_CONNECTED"] and not (ops["TRANSPOSE"] or ops["READ_VARIABLE"])
