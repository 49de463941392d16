"""The quick tests go by the table. The slow ones run the models in real releases."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
import tfx_passes.testing
from tests.backends.models import MODELS
from tests.releases.environments import run_in
from tests.support import f32, i32, normal, save, saved_ops
from tfx_passes.checking.consumers import open_model, serving_meta_graph
from tfx_passes.pages.text import describe_model
from tfx_passes.releases.graphs import oldest_release
from tfx_passes.releases.measured import GRAPH_VERSIONS

X = normal(5, 3)
# For each folder with a `calls` beside it, it prints whether the model gives those answers.
JUDGE = """
import glob, json, sys
import numpy as np, tensorflow as tf
verdicts = {}
for folder in sys.argv[1:]:
    try:
        model = tf.saved_model.load(folder)
        for file in sorted(glob.glob(folder + "/../feed_*.npz")):
            feed = {key: tf.constant(array) for key, array in np.load(file).items()}
            got = model.signatures["serving_default"](**feed)
            for key, want in np.load(file.replace("feed_", "expected_")).items():
                np.testing.assert_allclose(got[key].numpy(), want, 1e-4, 1e-5)
        tf.train.Checkpoint(model).write(folder + "/../again")
        verdicts[folder] = "ok"
    except Exception as error:
        verdicts[folder] = " ".join(str(error).split())[-300:]
print(json.dumps(verdicts))
"""


def modern(folder):
    weights, calls = tf.Variable(normal(3, 3), name="weights"), tf.Variable(0.0, name="calls")

    def serve(x):
        rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        for i in tf.range(tf.shape(x)[0]):
            rows = rows.write(i, tf.linalg.matvec(weights, x[i]))
        with tf.GradientTape() as tape:
            y = rows.stack() @ weights
            mixed = tf.sparse.segment_mean(weights, [2, 0, 2], [0, 0, 1], sparse_gradient=True)
        return {
            "y": y + calls.assign_add(1.0),
            "best": tf.math.top_k(y, 2, index_type=tf.int64).indices,
            "gradient": tf.convert_to_tensor(tape.gradient(mixed, weights)),
            "halves": tf.cast(tf.math.erfc(tf.cast(x, tf.bfloat16)) > 1, tf.int32),
            "shuffled": tf.random.experimental.stateless_shuffle(x, [1, 2]),
        }

    return save(folder, serve, [weights, calls], x=f32(None, 3))


def oldest(folder):
    return oldest_release(serving_meta_graph(folder).graph_def)[0]


def test_a_model_is_written_in_older_ops_and_keeps_its_variables(tmp_path):
    source, result = modern(tmp_path / "new"), tmp_path / "old"
    assert "Oldest TensorFlow that loads it: 2.14, for the" in describe_model(source)
    tfx_passes.transform_saved_model(
        source, result, "downgrade{to=2.8}", check=True, inputs={"x": X}
    )
    assert "Oldest TensorFlow that loads it: 2.8 or older" in describe_model(result)
    assert saved_ops(source)["DisableCopyOnRead"] and not saved_ops(result)["DisableCopyOnRead"]
    assert serving_meta_graph(result).graph_def.versions.producer == GRAPH_VERSIONS[8]
    model = tf.saved_model.load(str(result))
    model.tracked[1].assign(10.0)
    want = open_model("tf", source)({"x": X})["y"] + 10
    np.testing.assert_allclose(model.signatures["serving_default"](x=X)["y"], want, 1e-5)
    again = tfx_passes.transform_saved_model(result, tmp_path / "again", "downgrade{to=2.8}")
    assert not again.changed


def test_what_the_release_has_stays(tmp_path):
    tfx_passes.transform_saved_model(
        modern(tmp_path / "new"), tmp_path / "old", "downgrade{to=2.12}"
    )
    assert oldest(tmp_path / "old") <= 12 and saved_ops(tmp_path / "old")["StatelessShuffle"]


def test_a_graph_def_loses_its_newer_attributes():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2, 2])
        tf.matmul(x, x, grad_a=True, name="y")
    result = tfx_passes.transform_graph_def(graph.as_graph_def(), ["y"], "downgrade{to=2.15}")
    graphs = graph.as_graph_def(), result
    assert ["grad_a" in each.node[-1].attr for each in graphs] == [True, False]
    assert [oldest_release(each)[0] for each in graphs] == [8, 8]


def test_what_the_release_cannot_express_is_refused(tmp_path):
    def serve(x):
        return {
            "y": tf.raw_ops.RandomIndexShuffle(index=x, seed=[1, 2, 3], max_index=9, name="mix")
        }

    source = save(tmp_path / "new", serve, x=i32(3))
    with pytest.raises(tfx_passes.RefusedError, match=r"'mix' .* 2.8 lacks the op .* came in 2.9"):
        tfx_passes.transform_saved_model(source, tmp_path / "old", "downgrade{to=2.8}")
    with pytest.raises(tfx_passes.UsageError, match=r"from to=2\.8"):
        tfx_passes.transform_saved_model(source, tmp_path / "old", "downgrade{to=2.4}")


def test_a_traced_function_is_declined():
    outcome = tfx_passes.testing.assert_declines("downgrade{to=2.8}", tf.sin, [X], reason="save it")
    assert outcome.ops["Sin"]


def _save_modern(folder):
    modern(folder)
    return [{"x": X}]


@pytest.mark.slow
@pytest.mark.parametrize("release", [8, 12, 15])
def test_real_releases_load_the_models_and_give_the_same_results(release, tmp_path):
    builders = {**MODELS, "modern": _save_modern}
    for name, build in builders.items():
        folder = tmp_path / name
        feeds = build(folder / "new")
        original = open_model("tf", folder / "new")
        for number, feed in enumerate(feeds):
            np.savez(folder / f"feed_{number}.npz", **feed)
            np.savez(folder / f"expected_{number}.npz", **original(feed))
        passes = f"downgrade{{to=2.{release}}}"
        tfx_passes.transform_saved_model(folder / "new", folder / "old", passes)
    folders = [str(tmp_path / name / kind) for name in builders for kind in ("new", "old")]
    verdicts = json.loads(run_in(release, JUDGE, *folders).splitlines()[-1])
    untouched = sum(verdicts[folder] == "ok" for folder in folders[::2])
    print(f"2.{release} runs {untouched} of {len(builders)} models untouched")
    assert {folder: verdicts[folder] for folder in folders[1::2] if verdicts[folder] != "ok"} == {}
