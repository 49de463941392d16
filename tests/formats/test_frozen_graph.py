import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.support import f32, save
from tfx_passes.checking.consumers import open_model, read_initial_state
from tfx_passes.errors import RefusedError

v1 = tf.compat.v1


def export(source, target="frozen"):
    """The report, and a session on the GraphDef."""
    out, file = source.with_name("out"), source.with_name("graph.pb")
    report = tfx_passes.transform_saved_model(source, out, target=target, graph_def=file)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(v1.GraphDef.FromString(file.read_bytes()), name="")
    return report, v1.Session(graph=graph)


def test_one_flat_graph_with_tensors_named_after_their_keys(tmp_path):
    w, total = tf.Variable(2.0), tf.Variable(1.0, name="total")

    def fn(x):
        for _ in tf.range(3):
            total.assign_add(w * x)
        return {"y": total * 10, "same": x}

    report, session = export(save(tmp_path / "in", fn, [w, total], x=f32()))
    assert "'total': 'total:0'" in str(report) and "'y': 'y:0'" in str(report)
    assert not any("Call" in op.type for op in session.graph.get_operations())
    state = read_initial_state(tmp_path / "out")
    feed = {"x:0": 1, "total:0": state["total"]}
    assert session.run(["y:0", "next_total:0", "same:0"], feed) == [70, 7, 1]
    assert open_model("tf", tmp_path / "out")({"x": np.float32(1), **state})["y"] == 70


def test_several_signatures_and_a_table(tmp_path):
    root = tf.Module()
    entries = tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2])
    root.table, root.w = tf.lookup.StaticHashTable(entries, 0), tf.Variable(10)
    spec = tf.TensorSpec([], tf.string, "x")
    signatures = {
        name: tf.function(lambda x, k=k: {"y": root.table[x] * root.w + k}).get_concrete_function(
            spec
        )
        for name, k in (("first", 0), ("second", 5))
    }
    tf.saved_model.save(root, tmp_path / "in", signatures)
    report, session = export(tmp_path / "in")
    assert "node 'init' once" in str(report)
    session.run("init")
    assert session.run("first/y:0", {"first/x:0": "a"}) == 10
    assert session.run("second/y:0", {"second/x:0": "b"}) == 25


def test_refuses_a_model_that_keeps_its_variables(tmp_path):
    w = tf.Variable(2.0, name="w")
    with pytest.raises(RefusedError, match="variable 'w'; use the target 'frozen'"):
        export(save(tmp_path / "in", lambda x: {"y": w * x}, [w], x=f32()), "tf")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
