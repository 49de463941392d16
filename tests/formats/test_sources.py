"""Inputs in the forms in which people have them, and from people who cannot be trusted."""

import os
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2

from tests.formats.test_bad_input import assert_fails, editing
from tests.support import f32, normal, save, saved_ops
from tfx_passes import RefusedError, UsageError, transform_graph_def, transform_saved_model
from tfx_passes.backends import BACKENDS
from tfx_passes.checking.consumers import open_model
from tfx_passes.pages.text import describe_model

v1, X = tf.compat.v1, normal(2, 3)


def scaled(path, factor=2.0):
    w = tf.Variable([factor] * 3)
    return save(path, lambda x: {"y": tf.sin(x) * w}, [w], x=f32(None, 3))


def answer(source, tmp_path, **options):
    report = transform_saved_model(source, tmp_path / "out", target="frozen", check=True, **options)
    (y,) = open_model("tf", tmp_path / "out")({"x": X}).values()
    return y, str(report)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_keras_files(tmp_path, suffix):
    model = keras.Sequential(
        [keras.Input([3], name="x"), keras.layers.Dense(2), keras.layers.Dropout(0.5)]
    )
    model.save(tmp_path / f"my modèle{suffix}")
    np.testing.assert_allclose(answer(tmp_path / f"my modèle{suffix}", tmp_path)[0], model(X), 1e-5)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_the_python_in_a_keras_file_is_not_run(tmp_path, suffix):
    marker = str(tmp_path / "ran")
    layer = keras.layers.Lambda(lambda x, path=marker: (open(path, "w").close(), x)[1])
    keras.Sequential([keras.Input([3]), layer]).save(tmp_path / f"model{suffix}")
    os.remove(marker)
    assert_fails(tmp_path / f"model{suffix}", "Lambda layer.*--trust")


def test_the_newest_version_in_a_serving_folder(tmp_path):
    for version in (9, 10):
        scaled(tmp_path / "serving" / str(version), float(version))
    (tmp_path / "serving" / "11").mkdir()
    y, report = answer(tmp_path / "serving", tmp_path)
    np.testing.assert_allclose(y, 10 * np.sin(X), 1e-5)
    assert "version 10 is the newest" in report
    transform_saved_model(tmp_path / "serving", tmp_path / "serving" / "12")


def test_the_graph_file_stands_for_its_folder(tmp_path):
    file = scaled(tmp_path / "in") / "saved_model.pb"
    np.testing.assert_allclose(answer(file, tmp_path)[0], 2 * np.sin(X), 1e-5)
    assert_fails(file, "inside the input", tmp_path / "in" / "out", UsageError)


def test_a_saved_model_in_text(tmp_path):
    file = scaled(tmp_path / "in") / "saved_model.pb"
    proto = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    file.with_suffix(".pbtxt").write_text(text_format.MessageToString(proto), newline="\r\n")
    file.unlink()
    transform_saved_model(tmp_path / "in", tmp_path / "out", check=True)
    assert not (tmp_path / "out" / "saved_model.pbtxt").exists()


def test_a_sharded_checkpoint_in_a_read_only_folder_of_links(tmp_path):
    root = tf.Module()
    root.w = tf.Variable(normal(3, 300))
    serve = tf.function(lambda x: x @ root.w).get_concrete_function(
        tf.TensorSpec([None, 3], name="x")
    )
    policy = tf.train.experimental.MaxShardSizePolicy(1000)
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    tf.saved_model.save(root, tmp_path / "store", serve, options)
    assert len(list((tmp_path / "store" / "variables").glob("*.data-*"))) > 1
    shutil.copytree(tmp_path / "store", tmp_path / "links", copy_function=os.symlink)
    (tmp_path / "links").chmod(0o555)
    (tmp_path / "à la mode").symlink_to("links")
    np.testing.assert_allclose(answer(tmp_path / "à la mode", tmp_path)[0], X @ root.w, 1e-5, 1e-6)
    transform_saved_model(tmp_path / "à la mode", tmp_path / "copy", check=True)


def test_without_a_signature_only_the_targets_that_keep_objects_work(tmp_path):
    root = tf.Module()
    root.w = tf.Variable(1.0)
    tf.saved_model.save(root, tmp_path / "in", signatures={})
    transform_saved_model(tmp_path / "in", tmp_path / "out")
    assert_fails(tmp_path / "in", "no signature", kind=RefusedError, target="tflite")


def frozen_graph(variable=False):
    with tf.Graph().as_default() as graph:
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2.0]), 0.0)
        factor = tf.Variable(2.0) if variable else table.lookup(tf.constant(1))
        tf.multiply(tf.sin(v1.placeholder(tf.float32, [None, 3], "x"), "net/Sine"), factor, "y")
    return graph.as_graph_def()


@pytest.mark.parametrize("name", ["graph.pb", "graph.pbtxt"])
def test_a_frozen_graph_def(tmp_path, name):
    tf.io.write_graph(frozen_graph(), str(tmp_path), name, as_text=name.endswith("txt"))
    y, report = answer(tmp_path / name, tmp_path)
    np.testing.assert_allclose(y, 2 * np.sin(X), 1e-5)
    assert "returns {'y': 'y:0'}" in report
    shutil.rmtree(tmp_path / "out")
    np.testing.assert_allclose(
        answer(tmp_path / name, tmp_path, outputs=["net/Sine"])[0], np.sin(X), 1e-5
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pb", lambda: frozen_graph(variable=True).SerializeToString(), "not frozen"),
        ("a.pb", lambda: frozen_graph().SerializeToString()[:99], "truncated"),
        ("a.pb", bytes, "holds no GraphDef"),
        ("a.pbtxt", lambda: b"item {\n id: 1 }", 'no GraphDef in text form: 1:1 .*"item"'),
        ("a.pbtxt", lambda: "node {}".encode("utf-16"), "not UTF-8"),
        ("a.onnx", bytes, r"not a SavedModel.*\.keras"),
    ],
)
def test_files_that_are_no_model(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content())
    assert_fails(tmp_path / name, message)


def rename_op(folder, old, new):
    with editing(folder) as meta_graph:
        for item in meta_graph.meta_info_def.stripped_op_list.op:
            item.name = new if item.name == old else item.name
        for node in (n for f in meta_graph.graph_def.library.function for n in f.node_def):
            node.op = new if node.op == old else node.op


@pytest.mark.parametrize("target", ["tf", "frozen"])
def test_a_custom_op_is_kept_as_it_is(tmp_path, target):
    source = scaled(tmp_path / "in")
    rename_op(source, "Sin", "Wobble")
    assert "Wobble 1" in describe_model(source)
    assert_fails(source, "Wobble.*--allow-ops", kind=RefusedError, target="tflite")
    assert_fails(source, "Wobble is not registered.*--load-library", kind=Exception, check=True)
    transform_saved_model(source, tmp_path / "out", target=target)
    rename_op(tmp_path / "out", "Wobble", "Sin")
    np.testing.assert_allclose(
        open_model("tf", tmp_path / "out")({"x": X})["y"], 2 * np.sin(X), 1e-5
    )


@pytest.mark.parametrize("target", BACKENDS)
def test_nothing_with_an_effect_is_run(tmp_path, target):
    secret, written = tmp_path / "secret", tmp_path / "written"
    secret.write_text("sesame\n")

    def serve(x):
        tf.io.write_file(str(written), "text")
        remap = tf.raw_ops.GenerateVocabRemapping(
            new_vocab_file=str(secret),
            old_vocab_file=str(secret),
            new_vocab_offset=0,
            num_new_vocab=1,
        )
        logged = tf.raw_ops.DebugIdentity(
            input=1.0, tensor_name="a:0", debug_urls=[f"file://{written}"]
        )
        return {"y": x * logged, "text": tf.io.read_file(str(secret)), "ids": remap[0]}

    source = save(tmp_path / "in", serve, x=f32(3))
    ops = {"WriteFile", "ReadFile", "GenerateVocabRemapping", "DebugIdentity"}
    transform_saved_model(source, tmp_path / "out", target=target, allow_ops=ops)
    assert ops <= saved_ops(tmp_path / "out").keys() and not written.exists()
    assert b"sesame" not in (tmp_path / "out" / "saved_model.pb").read_bytes()


@pytest.mark.parametrize("how", ["relative", "absolute", "link", "other link", "loop"])
def test_paths_cannot_lead_outside_the_model(saved, tmp_path, how):
    source, secret = shutil.copytree(saved("tables"), tmp_path / "in"), tmp_path / "secret"
    secret.write_text("sesame\n")
    if how in ("relative", "absolute"):
        with editing(source) as meta_graph:
            meta_graph.asset_file_def[0].filename = (
                "../../secret" if how == "relative" else str(secret)
            )
    elif how == "link":
        (source / "assets" / "model-words.txt").unlink()
        (source / "assets" / "model-words.txt").symlink_to(secret)
    else:
        (source / "more").symlink_to(secret if how == "other link" else ".")
    assert_fails(source, "a folder around it" if how == "loop" else "leads outside the model")


def chain_of_calls(depth, calls):
    graph_def = (
        tf.function(lambda x: tf.function(tf.sin)(x))
        .get_concrete_function(f32())
        .graph.as_graph_def()
    )
    (call,) = (node for node in graph_def.node if node.op == "PartitionedCall")
    for level in range(depth):
        function = graph_def.library.function.add()
        function.signature.CopyFrom(graph_def.library.function[0].signature)
        function.signature.name = f"level_{level}"
        value = function.signature.input_arg[0].name
        for number in range(calls):
            function.node_def.add(name=f"call{number}", op=call.op, input=[value], attr=call.attr)
            value = f"call{number}:output:0"
        function.ret[function.signature.output_arg[0].name] = value
        call.attr["f"].func.name = function.signature.name
    return graph_def


@pytest.mark.parametrize("target", BACKENDS)
def test_limits_on_nesting_and_size(target):
    transform_graph_def(chain_of_calls(99, 1), ["Identity"], target=target)
    for depth, calls, message in ((100, 1, "nest over 100 deep"), (60, 2, "over 5,000,000 nodes")):
        with pytest.raises(RefusedError, match=message):
            transform_graph_def(chain_of_calls(depth, calls), ["Identity"], target=target)


def test_a_constant_that_claims_terabytes_is_refused():
    graph_def = frozen_graph()
    constant = next(node for node in graph_def.node if node.op == "Const")
    constant.attr["value"].tensor.tensor_shape.dim.add(size=2**40)
    with pytest.raises(RefusedError, match="the limit is"):
        transform_graph_def(graph_def, ["y"])
