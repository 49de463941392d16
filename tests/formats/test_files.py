"""Permissions, paths, and the files and tables that come with a model."""

import os
import stat

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.support import f32, save, saved_ops
from tfx_passes.checking.consumers import open_model

ONES = {"x": np.ones(2, np.float32)}


@pytest.fixture
def source(tmp_path):
    w = tf.Variable([2.0, 3.0])
    umask = os.umask(0o022)
    yield save(tmp_path / "in", lambda x: {"y": x * w}, [w], x=f32(2))
    os.umask(umask)


def modes_in(path):
    return {
        p.relative_to(path).as_posix(): stat.S_IMODE(p.stat().st_mode)
        for p in (path, *path.rglob("*"))
    }


@pytest.mark.parametrize(("file", "folder"), [(0o600, 0o700), (0o640, 0o750), (0o664, 0o775)])
def test_the_output_has_the_modes_of_its_source(source, tmp_path, file, folder):
    for path in (source, *source.rglob("*")):
        path.chmod(folder if path.is_dir() else file)
    tfx_passes.transform_saved_model(source, tmp_path / "out")
    assert modes_in(tmp_path / "out") == modes_in(source)


@pytest.mark.parametrize("private", ["variables", "variables/variables.data-00000-of-00001"])
def test_private_weights_stay_private_in_the_graph(source, tmp_path, private):
    (source / private).chmod(0o700 if (source / private).is_dir() else 0o600)
    outputs = {"graph_def": tmp_path / "graph.pb", "dump_dir": tmp_path / "dumps"}
    tfx_passes.transform_saved_model(source, tmp_path / "out", target="frozen", **outputs)
    modes = modes_in(tmp_path)
    assert (modes["out/saved_model.pb"], modes["graph.pb"], modes["dumps"]) == (0o600, 0o600, 0o700)


@pytest.mark.parametrize(
    ("name", "target"), [("model[1]", "tflite"), ("a*b? c", "tf"), ("modèle\\模型", "onnx")]
)
def test_any_name_will_do_for_a_folder(source, tmp_path, name, target):
    (tmp_path / name).mkdir()
    moved, output = source.rename(tmp_path / name / name), tmp_path / name / f"{name} out"
    assert tfx_passes.transform_saved_model(moved, output, target=target, check=True).checks
    assert open_model(target, output)(ONES)["y"].tolist() == [2, 3]


@pytest.mark.parametrize(("passes", "stays"), [("freeze", True), ("rename{x=image}", False)])
def test_warm_up_requests_go_if_they_no_longer_fit(source, tmp_path, passes, stays):
    (source / "assets.extra").mkdir()
    (source / "assets.extra/tf_serving_warmup_requests").write_bytes(b"requests")
    report = tfx_passes.transform_saved_model(source, tmp_path / "out", passes)
    assert (tmp_path / "out/assets.extra/tf_serving_warmup_requests").exists() == stays
    assert ("record new requests" in str(report)) != stays


@pytest.mark.parametrize(("target", "fate"), [("tf", "copied as it is"), ("frozen", "dropped")])
def test_the_report_says_what_became_of_other_meta_graphs(tmp_path, target, fate):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [2])
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * v1.Variable(2.0)})
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(tmp_path / "in"))
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        builder.add_meta_graph(["train"])
        builder.save()
    report = tfx_passes.transform_saved_model(tmp_path / "in", tmp_path / "out", target=target)
    assert f"the one tagged 'train' was {fate}" in str(report)


@pytest.mark.parametrize("target", ["frozen", "tflite"])
def test_a_table_without_a_name_keeps_its_entries(tmp_path, target):
    entries = tf.lookup.KeyValueTensorInitializer(np.int64([1, 2, 3]), np.int64([10, 20, 30]))
    table = tf.lookup.StaticHashTable(entries, -1, experimental_is_anonymous=True)
    source = save(
        tmp_path / "in", lambda k: {"y": table[k]}, [table], k=tf.TensorSpec([None], tf.int64)
    )
    tfx_passes.transform_saved_model(source, tmp_path / "out", target=target)
    run = open_model("tf" if target == "frozen" else target, tmp_path / "out")
    assert run({"k": np.int64([1, 3, 9])})["y"].tolist() == [10, 30, -1]


def test_a_signature_that_reads_an_asset_is_frozen_with_its_contents(tmp_path):
    (tmp_path / "scale.txt").write_text("1.5")
    asset = tf.saved_model.Asset(str(tmp_path / "scale.txt"))

    def serve(x):
        return {"y": x * tf.strings.to_number(tf.io.read_file(asset))}

    source = save(tmp_path / "in", serve, [asset], x=f32(2))
    tfx_passes.transform_saved_model(source, tmp_path / "out", target="frozen")
    assert not saved_ops(tmp_path / "out").keys() & {"ReadFile", "VarHandleOp"}
    assert open_model("tf", tmp_path / "out")(ONES)["y"].tolist() == [1.5, 1.5]
