"""The pass on SavedModels: calibration, the budget, and what it declines."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.int8.support import ROWS, W1, W2, entry_of, error_of, samples, two_layers
from tests.support import normal, save, saved_ops
from tfx_passes.checking.consumers import open_model
from tfx_passes.formats.saved_model.model import read_saved_model
from tfx_passes.ops.grids import ROUNDING

INPUTS = samples(16, 32)


def quantized(tmp_path, function, inputs=INPUTS, options="", tracked=(), **settings):
    source = save(tmp_path / "float", lambda x: {"y": function(x)}, tracked, x=ROWS)
    passes = f"quantize-int8{{{options}}}"
    report = tfx_passes.transform_saved_model(
        source, tmp_path / "int8", passes, inputs=inputs, **settings
    )
    return entry_of(report), lambda x: open_model("tf", tmp_path / "int8")({"x": x})["y"]


def nodes_of(folder, op):
    functions = read_saved_model(folder).module.functions()
    return [node for function in functions for node in function.nodes if node.op == op]


def ranges_in(folder):
    return sorted((node.attrs["min"], node.attrs["max"]) for node in nodes_of(folder, ROUNDING))


def test_it_rounds_weights_biases_and_activations_once(tmp_path):
    weights = tf.Variable(W2)
    entry, run = quantized(
        tmp_path, lambda x: tf.nn.relu(x @ W1 + normal(48)) @ weights, tracked=[weights]
    )
    x = INPUTS[0]["x"]
    assert entry.changes["products in int8"] == 2 and not entry.declined
    assert 1e-3 < error_of(run(x), two_layers(x)) < 0.03
    assert len(entry.errors) == 2 and all(1e-3 < error < 0.03 for error in entry.errors.values())
    stored = {
        (n.output.dtype, n.attrs["value"].shape) for n in nodes_of(tmp_path / "int8", "Const")
    }
    assert {(tf.qint8, (32, 48)), (tf.int32, (48,)), (tf.qint8, (48, 40))} <= stored
    assert (tf.float32, (1, 48)) in stored and saved_ops(tmp_path / "int8")[ROUNDING] == 3
    again = tfx_passes.transform_saved_model(
        tmp_path / "int8", tmp_path / "again", "quantize-int8", inputs=INPUTS
    )
    assert not again.changed and "quantized already" in again.declined[0].reason
    assert "errors" not in json.loads(again.to_json())["passes"][0]


def test_ranges_come_from_inside_loops_and_from_carried_state(tmp_path):
    calls = tf.Variable(0.0)

    def growing(x):
        scale = calls.assign_add(1.0)
        step = lambda i, _: (i + 1, (tf.ones_like(x) * i * scale) @ W1)  # noqa: E731
        return tf.while_loop(lambda i, _: i < 5, step, (0.0, x @ np.zeros_like(W1) * 0))[1]

    quantized(tmp_path, growing, tracked=[calls])
    assert (0, pytest.approx(4 * len(INPUTS))) in ranges_in(tmp_path / "int8")


def test_a_percentile_leaves_an_outlier_outside(tmp_path):
    x = normal(400, 32)
    x[0, 0] = 60
    options = "percentile=99.9 max-error=1"
    _, run = quantized(tmp_path, lambda x: x @ W1, [{"x": x}], options)
    assert max(high for _, high in ranges_in(tmp_path / "int8")) < 7
    assert error_of(run(x[1:]), x[1:] @ W1) < 0.03


def test_the_bias_makes_up_for_what_rounding_the_weights_loses(tmp_path):
    weights = np.float32([[1.27], *[[0.014]] * 31])  # All but the first are rounded down.
    inputs = [{"x": 1 + each["x"] / 9} for each in INPUTS]
    _, run = quantized(tmp_path, lambda x: x @ weights + np.float32([0.1]), inputs)
    assert abs(np.mean(run(inputs[0]["x"]) - inputs[0]["x"] @ weights - 0.1)) < 0.01


def test_the_budget_keeps_the_worst_layer_in_floats(tmp_path):
    spread = np.float32([300, *[1] * 47])

    def uneven(x):  # One channel is far larger than the others, but counts no more.
        hidden = tf.tanh(tf.matmul(x, W1, name="fine")) * spread
        return tf.matmul(tf.sin(hidden / spread) * spread, W2 / spread[:, None], name="coarse")

    entry, run = quantized(tmp_path, uneven, options="max-error=0.05")
    (kept,), (rounded,) = entry.declined, entry.errors
    assert kept.node.endswith("coarse") and rounded.endswith("fine")
    assert "stays in floats to meet max-error=0.05" in kept.reason
    assert 0 < error_of(run(INPUTS[0]["x"]), uneven(INPUTS[0]["x"])) < 0.05


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: tf.cond(x[0, 0] > 99, lambda: x @ W1[:, :32], lambda: x), "no input reaches it"),
        (lambda x: tf.math.log(x) @ W1[:, :8], "NaN or infinity"),
        (lambda x: tf.nn.relu(-abs(x)) @ W1[:, :8], "nothing but zeros"),
        (lambda x: tf.cast(x, tf.float64) @ np.float64(W1), "double-to-float"),
        (lambda x: tf.matmul(W1[:4, :32], x, transpose_b=True), "only as a matrix on the right"),
    ],
)
def test_it_declines(tmp_path, function, reason):
    entry, _ = quantized(tmp_path, function)
    assert "products in int8" not in entry.changes
    assert [reason in item.reason for item in entry.declined] == [True]


def test_a_loop_that_would_never_settle_stays_in_floats(tmp_path):
    def solve(x):
        def is_far(h):
            return tf.reduce_max(abs(tf.reduce_sum(h[..., None] * half, 1) + x - h)) > 1e-4

        half = W1[:, :32] / 2
        return tf.while_loop(is_far, lambda h: [h @ half + x], [x])[0]

    entry, _ = quantized(tmp_path, solve, INPUTS[:1])
    assert "an error of inf" in entry.declined[0].reason


def test_tables_work_while_it_calibrates(tmp_path):
    entries = tf.lookup.KeyValueTensorInitializer([0, 1], [2.0, 7.0])
    table = tf.lookup.StaticHashTable(entries, 0.0)
    quantized(tmp_path, lambda x: table.lookup(tf.cast(x > 0, tf.int32)) @ W1, tracked=[table])
    assert (0, pytest.approx(7)) in ranges_in(tmp_path / "int8")


def test_it_needs_inputs(tmp_path):
    with pytest.raises(tfx_passes.UsageError, match="int8 needs real inputs"):
        quantized(tmp_path, two_layers, None)
    assert not (tmp_path / "int8").exists()


def test_calibration_lets_no_stranger_write_files(tmp_path):
    def writing(x):
        tf.io.write_file(str(tmp_path / "note"), "hello")
        return x @ W1

    with pytest.raises(tfx_passes.RefusedError, match=r"WriteFile .* add --trust"):
        quantized(tmp_path, writing)
    assert not (tmp_path / "note").exists()
