import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tests.formats.models import (
    MODELS,
    X,
    assert_same,
    contents,
    save_v1,
    serve_with_objects,
    serve_with_session,
    v1,
)
from tests.support import f32, save, saved_ops
from tfx_passes import Pass, transform_saved_model
from tfx_passes.formats.saved_model.model import read_saved_model
from tfx_passes.ir import Tensor

PIPELINES = {
    "none": {"passes": []},
    "tf": {"target": "tf"},
    "inlined": {"passes": "inline,cse,fold-constants,prune"},
    "signatures": {"passes": "keep-signatures"},
}
WITH_OBJECTS = ["none", "tf", "inlined"]


@pytest.fixture(scope="session")  # A test process may come back to this file.
def transformed(saved):
    @functools.cache
    def folder(name, pipeline):
        path = saved(name).with_name(pipeline)
        report = transform_saved_model(saved(name), path, verify=True, **PIPELINES[pipeline])
        assert report.changed or pipeline != "signatures", report
        return path

    return folder


@functools.cache
def observed(observe, path, name):
    return observe(path, MODELS[name].inputs)


@pytest.mark.parametrize("serve", [serve_with_objects, serve_with_session])
@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize("name", MODELS)
def test_serves_the_same(saved, transformed, name, pipeline, serve):
    reference = serve
    if (name, serve) == ("keras_saved", serve_with_session):
        if pipeline in WITH_OBJECTS:
            pytest.skip("a Session cannot restore the original's variables either")
        reference = serve_with_objects
    want = observed(reference, saved(name), name)
    assert want
    assert_same(serve(transformed(name, pipeline), MODELS[name].inputs), want)


def slopes(path, inputs):
    """The gradients of the first signature that does not write, by argument and by variable."""
    loaded = tf.saved_model.load(str(path))
    signature = loaded.signatures.get("serve") or loaded.signatures["serving_default"]
    x = tf.constant(inputs["x"])
    with tf.GradientTape() as tape:
        tape.watch(x)
        (y,) = signature(x=x).values()
        loss = tf.reduce_sum(tf.sin(y))
    variables = sorted(tape.watched_variables(), key=lambda variable: variable.name)
    assert variables
    return [variables, tape.gradient(loss, [x, *variables])]


@pytest.mark.parametrize(
    ("name", "pipeline"),
    [
        *itertools.product(["resaved", "keras_export", "custom_gradients"], WITH_OBJECTS),
        *itertools.product(["several_signatures"], ["tf", "inlined"]),
    ],
)
def test_keeps_variables_and_gradients(saved, transformed, name, pipeline):
    got = slopes(transformed(name, pipeline), MODELS[name].inputs)
    assert_same(got, observed(slopes, saved(name), name))


def test_reduced_model_gives_no_default_gradient_in_place_of_a_custom_one(transformed):
    loaded = tf.saved_model.load(str(transformed("custom_gradients", "signatures")))
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = loaded.signatures["plain"](x=x)["output_0"]
    with pytest.raises((LookupError, tf.errors.NotFoundError)):
        tape.gradient(y, x)


def train_with_session(path, inputs):
    with v1.Session(graph=tf.Graph()) as session:
        v1.saved_model.load(session, ["serve"], str(path))
        for _ in range(2):
            session.run(v1.get_collection("train_op"), {"x:0": inputs["x"]})
        state = session.run({variable.name: variable for variable in v1.global_variables()})
        return state, session.run(v1.get_collection("losses"), {"x:0": inputs["x"]})


@pytest.mark.parametrize("pipeline", WITH_OBJECTS)
@pytest.mark.parametrize("name", ["v1_training", "v1_control_flow"])
def test_tf1_model_still_trains(saved, transformed, name, pipeline):
    got = train_with_session(transformed(name, pipeline), MODELS[name].inputs)
    assert_same(got, observed(train_with_session, saved(name), name))


@pytest.mark.parametrize("pipeline", WITH_OBJECTS)
def test_sparse_and_ragged_arguments(transformed, pipeline):
    loaded = tf.saved_model.load(str(transformed("composites", pipeline)))
    rows = tf.ragged.constant([[1.0], [2.0, 3.0]])
    assert loaded.ragged(rows)["doubled"].to_list() == [[2.0], [4.0, 6.0]]
    assert loaded.sparse(rows.to_sparse()).numpy().tolist() == [1.0, 5.0]


@pytest.mark.parametrize("name", ["several_signatures", "tables", "v1_training"])
def test_new_saver_saves_what_it_restores(transformed, name, tmp_path):
    path, inputs = transformed(name, "signatures"), MODELS[name].inputs
    with v1.Session(graph=tf.Graph()) as session:
        saver = v1.saved_model.load(session, ["serve"], str(path)).saver_def
        session.run(saver.save_tensor_name, {saver.filename_tensor_name: str(tmp_path / "again")})
    first, second = (
        tf.train.load_checkpoint(str(p)) for p in (path / "variables/variables", tmp_path / "again")
    )
    keys = sorted(first.get_variable_to_shape_map())
    assert keys and inputs
    assert_same([second.get_tensor(key) for key in keys], [first.get_tensor(key) for key in keys])


@pytest.mark.parametrize("name", ["several_signatures", "tables", "v1_training"])
def test_reduced_model_can_be_transformed_again(saved, transformed, name, tmp_path):
    transform_saved_model(
        transformed(name, "signatures"), tmp_path / "out", "keep-signatures", "tf"
    )
    got = serve_with_session(tmp_path / "out", MODELS[name].inputs)
    assert_same(got, observed(serve_with_session, saved(name), name))


def test_output_can_be_loaded_and_saved_again(saved, transformed, tmp_path):
    loaded = tf.saved_model.load(str(transformed("resaved", "inlined")))
    tf.saved_model.save(loaded, str(tmp_path / "again"), loaded.signatures)
    got = serve_with_objects(tmp_path / "again", {"x": X})
    assert_same(got, observed(serve_with_objects, saved("resaved"), "resaved"))


def test_model_without_signatures(tmp_path):
    root = tf.Module()
    root.w = tf.Variable(2.0)
    root.scale = tf.function(lambda x, twice=False: x * root.w * (tf.constant(1.0) + float(twice)))
    root.scale(X), root.scale(X, twice=True)
    tf.saved_model.save(root, str(tmp_path / "in"), signatures={})
    assert transform_saved_model(tmp_path / "in", tmp_path / "out").changed
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    loaded.w.assign(3.0)
    np.testing.assert_allclose(loaded.scale(X, twice=True), 6 * X)


def test_signature_without_outputs_knows_its_call(tmp_path):
    v = tf.Variable(1.0)

    def reset(x):
        v.assign(x)
        return {}

    save(tmp_path, reset, [v], x=f32())
    (signature,) = read_saved_model(tmp_path).module.signatures.values()
    assert signature.call.inputs[0] is signature.inputs["x"]


def test_no_passes_keeps_ops_and_files(saved, transformed):
    source, copy = saved("tables"), transformed("tables", "none")
    assert saved_ops(copy) == saved_ops(source)
    before, after = contents(source), contents(copy)
    assert before.keys() == after.keys()
    assert {name for name in before if before[name] != after[name]} <= {
        "saved_model.pb",
        "fingerprint.pb",
    }


def test_fingerprint_describes_the_new_graph(saved, transformed):
    read = tf.saved_model.experimental.read_fingerprint
    old, new = read(str(saved("resaved"))), read(str(transformed("resaved", "inlined")))
    assert old.saved_model_checksum != new.saved_model_checksum
    assert old.checkpoint_hash == new.checkpoint_hash


def test_output_is_reproducible(saved, transformed, tmp_path):
    transform_saved_model(saved("several_signatures"), tmp_path / "out", **PIPELINES["inlined"])
    first = transformed("several_signatures", "inlined")
    assert contents(tmp_path / "out")["saved_model.pb"] == contents(first)["saved_model.pb"]


def test_other_meta_graphs_stay_until_their_checkpoint_goes(tmp_path):
    with v1.Session(graph=tf.Graph()) as session:
        x = v1.placeholder(tf.float32, [None, 3])
        y = x * v1.get_variable("w", initializer=2.0)
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(tmp_path / "in"))
        builder.add_meta_graph_and_variables(session, ["train"])
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        builder.add_meta_graph(["serve"], {"serve": signature})
        builder.save()
    for pipeline, tags in (("tf", [["train"], ["serve"]]), ("signatures", [["serve"]])):
        transform_saved_model(tmp_path / "in", tmp_path / pipeline, **PIPELINES[pipeline])
        proto = saved_model_pb2.SavedModel.FromString(
            contents(tmp_path / pipeline)["saved_model.pb"]
        )
        assert [list(graph.meta_info_def.tags) for graph in proto.meta_graphs] == tags
        assert_same(serve_with_session(tmp_path / pipeline, {"x": X})["serve", "y", 0], [2 * X])


def test_tf1_sparse_input(tmp_path):
    def build():
        matrix = v1.sparse_placeholder(tf.float32, name="matrix")
        return {"matrix": matrix}, {"total": tf.reduce_sum(matrix.values, name="total")}

    save_v1(tmp_path / "in", build)
    transform_saved_model(tmp_path / "in", tmp_path / "out", "keep-signatures", "tf")
    with v1.Session(graph=tf.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], str(tmp_path / "out")).signature_def
        matrix = v1.saved_model.get_tensor_from_tensor_info(
            signature["serving_default"].inputs["matrix"]
        )
        assert session.run("total:0", {matrix: ([[0], [2]], [1.0, 2.0], [3])}) == 3


def test_initial_state_takes_any_name_and_needs_no_pickle(tmp_path):
    class AddState(Pass):
        name = "add-state"

        def run(self, module, context):
            module.initial_state = {
                "file": Tensor.of([1, 2]),
                "words": Tensor.of([b"a"], tf.string),
            }

    save(tmp_path / "in", lambda x: {"y": x}, x=f32())
    transform_saved_model(tmp_path / "in", tmp_path / "out", [AddState()])
    with np.load(tmp_path / "out/assets.extra/initial_state.npz") as state:
        assert {key: state[key].tolist() for key in state} == {"file": [1, 2], "words": [b"a"]}
