import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.gradients.support import assert_gradients, gradient_of, normal
from tests.support import save, saved_ops
from tfx_passes import testing

PASS = "attach-gradients"
MATRIX = normal(3, 3)


def factors(x):
    return tf.linalg.lu(x).lu


def in_a_loop(x):
    return tf.while_loop(lambda y: True, lambda y: [factors(y)], [x], maximum_iterations=2)


@pytest.mark.parametrize("fn", [factors, in_a_loop, lambda x: factors(factors(x))])
def test_a_rewritten_function_has_the_gradient_without_install(fn):
    with pytest.raises(LookupError):
        gradient_of(fn, MATRIX)
    outcome = testing.assert_fires(PASS + "{ops=Lu}", fn, (MATRIX,))
    assert outcome.ops["Lu"] >= 1
    assert_gradients(outcome.function, MATRIX, order=2, step=1e-6, tolerance=1e-5)


def test_it_survives_another_rewrite_and_saving(tmp_path):
    again = tfx_passes.rewrite(tfx_passes.rewrite(factors, [PASS]), ["prune"])
    assert_gradients(again, MATRIX, order=2)
    save(tmp_path, lambda x: {"y": again(x)}, x=tf.TensorSpec([3, 3], tf.float64))
    signature = tf.saved_model.load(str(tmp_path)).signatures["serving_default"]
    assert_gradients(lambda x: signature(x=x), MATRIX)


STRANGER = """
import sys, numpy as np, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
with tf.GradientTape() as tape:
    y = model.signatures["serving_default"](x=tf.constant(np.load(sys.argv[2])))["y"]
np.save(sys.argv[2], tape.gradient(y, model.tracked[0]))
assert "gradients" not in sys.modules
"""


def test_a_saved_model_carries_it_to_a_process_that_never_imports_us(tmp_path):
    w = tf.Variable(normal(3, 3, seed=1))

    def fn(x, w):
        return tf.where(x > 0, factors(x * w), w[0])

    spec = tf.TensorSpec([None, 3], tf.float64)
    source = save(tmp_path / "in", lambda x: {"y": fn(x, w)}, [w], x=spec)
    report = tfx_passes.transform_saved_model(source, tmp_path / "out", [PASS])
    assert {"Lu gradients attached", "SelectV2 gradients attached"} <= set(report.passes[0].changes)
    assert not tfx_passes.transform_saved_model(tmp_path / "out", tmp_path / "2", [PASS]).changed

    np.save(file := tmp_path / "x.npy", MATRIX)
    subprocess.run([sys.executable, "-c", STRANGER, tmp_path / "2", file], check=True)
    nudges = 1e-6 * np.eye(9).reshape(9, 3, 3)
    rises = [np.sum(fn(MATRIX, w + nudge) - fn(MATRIX, w - nudge)) for nudge in nudges]
    np.testing.assert_allclose(np.load(file).ravel(), np.divide(rises, 2e-6), atol=1e-5)

    model = tf.saved_model.load(str(tmp_path / "2"))
    assert_gradients(lambda x: model.signatures["serving_default"](x=x), MATRIX, order=2)
    tfx_passes.transform_saved_model(tmp_path / "2", tmp_path / "frozen", target="frozen")
    assert saved_ops(tmp_path / "frozen")["Lu"] == 1


def test_declines_a_graph_without_objects():
    with tf.Graph().as_default() as graph:
        tf.identity(factors(tf.compat.v1.placeholder(tf.float64, [3, 3])), "y")
    reports = []
    tfx_passes.transform_graph_def(graph.as_graph_def(), ["y"], [PASS], on_report=reports.append)
    assert not reports[0].changed
    assert "only the objects of a TF2 SavedModel" in str(reports[0])


def test_a_misspelt_op_gets_the_nearest_name():
    with pytest.raises(tfx_passes.UsageError, match="Did you mean 'SelectV2'"):
        tfx_passes.rewrite(factors, [PASS + "{ops=Lu,SelectV3}"])


def test_a_custom_gradient_that_was_not_saved_gives_way_to_the_ops(tmp_path):
    root = tf.Module()
    root.call = tf.function(lambda x: tf.nn.silu(x), input_signature=[tf.TensorSpec([])])
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, tmp_path / "in", options=options)
    report = tfx_passes.transform_saved_model(tmp_path / "in", tmp_path / "out", "attach-gradients")
    assert "lacks its custom gradient" in str(report)
    x, loaded = tf.constant(0.0), tf.saved_model.load(tmp_path / "out")
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = loaded.call(x)
    assert tape.gradient(y, x) == 0.5
