import numpy as np
import tensorflow as tf

import tfx_passes
from tests.support import f32, saved_ops
from tfx_passes.checking.consumers import open_signatures

KEEP = ["keep-signatures"]


def test_keeps_what_the_signatures_use_and_nothing_else(tmp_path):
    root = tf.Module()
    root.total, root.unused = tf.Variable(1.0, name="total"), tf.Variable(2.0, name="unused")
    root.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
    root.table.insert(np.int64(7), 100.0)
    root.other = tf.function(lambda x: tf.sin(x) * root.unused, input_signature=[f32()])

    @tf.function(input_signature=[tf.TensorSpec([], name="x")])
    def add(x):
        return {"y": root.total.assign_add(x) + root.table.lookup(tf.constant(7, tf.int64))}

    @tf.function(input_signature=[])
    def reset():
        root.total.assign(0.0)
        return {}

    tf.saved_model.save(root, tmp_path / "in", {"add": add, "reset": reset})
    tfx_passes.transform_saved_model(tmp_path / "in", tmp_path / "out", KEEP, verify=True)
    ops = saved_ops(tmp_path / "out")
    assert ops["VarHandleOp"] == 1 and not ops["Sin"]
    runs = open_signatures("tf", tmp_path / "out", ["add", "reset"])
    feed = {"x": np.float32(2)}
    assert [runs["add"](feed)["y"], runs["add"](feed)["y"]] == [103, 105]
    assert runs["reset"]({}) == {"done": True}
    assert runs["add"](feed)["y"] == 102

    tfx_passes.transform_saved_model(tmp_path / "out", tmp_path / "again", KEEP)
    assert open_signatures("tf", tmp_path / "again", ["add"])["add"](feed)["y"] == 103


def test_declines_a_model_without_signatures(tmp_path):
    root = tf.Module()
    root.v = tf.Variable(1.0)
    tf.saved_model.save(root, tmp_path / "in")
    report = tfx_passes.transform_saved_model(tmp_path / "in", tmp_path / "out", KEEP)
    assert not report.changed and "no signature" in report.declined[0].reason
    assert tf.saved_model.load(tmp_path / "out").v.numpy() == 1
