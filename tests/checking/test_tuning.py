import re

import pytest
import tensorflow as tf

import tfx_passes
from tests.support import f32, normal, save, saved_ops
from tfx_passes import testing
from tfx_passes.checking.comparison import compare_models

INPUTS = [{"x": normal(40, 3)}]


def smooth(x):
    return {"y": tf.scan(lambda h, row: tf.tanh(0.5 * h + tf.sin(row)), x, tf.zeros(3))}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(tmp_path_factory.mktemp("tuning") / "model", smooth, x=f32(None, 3))


def clock(monkeypatch, speeds):
    """Which pipeline wins is up to the machine, so the tests choose."""

    def latencies(paths, calls):
        assert [call.feed["x"].shape for call in calls] == [(40, 3)]
        return [[seconds] for seconds in speeds(len(paths))]

    monkeypatch.setattr("tfx_passes.checking.tuning.latencies", latencies)


@pytest.mark.parametrize(
    ("speeds", "kept"),
    [
        (lambda count: [2] * (count - 1) + [1], "compiled by XLA"),
        (lambda count: [1] + [2] * (count - 1), "loops as they are"),
        (lambda count: [0.99, 1] + [0.98] * (count - 2), "the cost model's choice"),
    ],
)
def test_the_fastest_is_kept_unless_it_hardly_wins(model, tmp_path, monkeypatch, speeds, kept):
    clock(monkeypatch, speeds)
    report = tfx_passes.transform_saved_model(model, tmp_path / "out", tune=True, inputs=INPUTS)
    assert re.search(rf"{kept}: \S+ ms \(kept\)", str(report)) and report.target == "tf"
    is_compiled = b"compiled_" in (tmp_path / "out" / "saved_model.pb").read_bytes()
    assert is_compiled == ("XLA" in kept)
    assert (saved_ops(tmp_path / "out")["StatelessWhile"] == 2) == ("cost" in kept)
    compare_models(model, tmp_path / "out").require_agreement()


def test_a_pipeline_that_cannot_take_the_model_is_left_out(tmp_path):
    def fn(x):
        return {"y": tf.strings.length(tf.as_string(smooth(x)["y"] > 0))}

    source = save(tmp_path / "in", fn, x=f32(None, 3))
    report = tfx_passes.transform_saved_model(source, tmp_path / "out", tune=True, check=True)
    assert re.search("compiled by XLA: left out, since .*string", str(report))
    assert str(report).count("(kept)") == 1 and "give typical ones" in str(report)


def test_only_target_tf_is_tuned(model, tmp_path):
    with pytest.raises(tfx_passes.UsageError, match="only target tf"):
        tfx_passes.transform_saved_model(model, tmp_path / "out", target="onnx", tune=True)


def test_compile_loops_compiles_the_function_around_a_loop():
    total = tf.Variable(0.0)

    def fn(x):
        total.assign_add(1.0)
        return smooth(x)["y"] * total

    outcome = testing.assert_fires("compile-loops", fn, (normal(4, 3),), (normal(4, 3, seed=1),))
    assert [node.op for node in outcome.module.graph.nodes] == ["PartitionedCall", "Identity"]
    assert next(iter(outcome.module.graph.nodes)).attrs["f"].attrs["_XlaMustCompile"]


def test_compile_loops_declines_a_loop_at_the_top_level():
    concrete, reports = tf.function(smooth).get_concrete_function(f32(None, 3)), []
    graph_def = concrete.graph.as_graph_def()
    tfx_passes.transform_graph_def(
        graph_def, ["Identity"], "compile-loops", on_report=reports.append
    )
    assert not reports[0].changed and "not inside a function" in reports[0].declined[0].reason
