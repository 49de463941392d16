"""The check of the written file: what it sees, what it says first, and whom it blames."""

import dataclasses
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.backends.models import network, save_network
from tests.converting.support import both_endings
from tests.support import f32, i32, normal, save
from tfx_passes import CheckError, Op, RefusedError, Rule, RulePass
from tfx_passes.backends.onnx.file.emitters import EMITTERS
from tfx_passes.checking.distributions import distribution_problem
from tfx_passes.rules import splice


@dataclasses.dataclass(frozen=True)
class Spoil(RulePass):
    """A pass with a bug: it applies ``change`` to the result of each ``op``."""

    name = "spoil"
    op: str
    change: object = dataclasses.field(repr=False)

    def __str__(self):
        return self.name

    def rules(self, context):
        def spoil(node, context):
            users = set(node.output.users)
            new = splice(tfx_passes.ir.Builder(node.function, node.name), self.change, node.output)
            node.output.replace_uses(new, skip=node.output.users.keys() - users)
            return True

        yield Rule(Op(self.op), spoil, "nodes spoilt")


def failure(source, file, *passes, **options):
    with pytest.raises(CheckError) as caught:
        tfx_passes.convert(source, file, passes, **options)
    assert [path.name for path in file.parent.iterdir()] == ["in"]
    return str(caught.value)


@pytest.fixture
def layered(tmp_path):
    dense = keras.layers.Dense
    stack = dense(4, "relu", name="first"), dense(4, "tanh", name="second"), dense(2, name="last")
    save_network(tmp_path / "in", network(f32(None, 3), *stack), f32(None, 3))
    return tmp_path / "in"


@both_endings
def test_a_wrong_pass_is_named_with_the_first_tensor_and_its_layer(layered, tmp_path, ending):
    message = failure(layered, tmp_path / f"out{ending}", "prune", Spoil("Tanh", tf.sin), "cse")
    assert "nothing was written: in " in message and "the pass 'spoil' causes this" in message
    assert re.search(
        r"first tensor to differ is '\S+/(Tanh|MatMul)' .* layer '\S*(second|last)", message
    )


def test_a_wrong_op_in_the_file_is_named(layered, tmp_path, monkeypatch):
    monkeypatch.setitem(EMITTERS.by_op, "Tanh", lambda block, _, x: block.add("Sin", x))
    message = failure(layered, tmp_path / "out.onnx")
    assert "from TensorFlow's ops to those of onnxruntime" in message
    assert re.search(r"differ is '\S+/Tanh' \(Tanh\) in the layer '\S*second", message)


def test_rounded_weights_pass_only_with_a_tolerance(tmp_path):
    w = tf.Variable(normal(64, 64))
    source = save(tmp_path / "in", lambda x: {"y": x @ w}, [w], x=f32(None, 64))
    message = failure(source, tmp_path / "out.tflite", "quantize-weights")
    assert "the pass 'quantize-weights' causes" in message and "set --tolerance" in message
    tfx_passes.convert(source, tmp_path / "out.tflite", "quantize-weights", tolerance=0.2)


@pytest.mark.parametrize("inputs", [None, {"x": normal(2, 3)}])
def test_sizes_past_eight_are_tried_whatever_the_user_gives(tmp_path, inputs):
    source = save(tmp_path / "in", lambda x: {"y": tf.tanh(x)}, x=f32(None, None))
    message = failure(
        source, tmp_path / "out.onnx", Spoil("Tanh", lambda y: y[:, :32]), inputs=inputs
    )
    assert "has shape [2, 32], not [2, 41]" in message


def test_state_is_followed_over_several_calls(tmp_path):
    total = tf.Variable(0.0)

    def serve(x):
        old = total.read_value()
        total.assign(old + tf.tanh(x))
        return {"y": old}

    source = save(tmp_path / "in", serve, [total], x=f32())
    assert "seeded call 2" in failure(source, tmp_path / "out.tflite", Spoil("Tanh", tf.negative))


@pytest.fixture
def noisy(tmp_path, monkeypatch):
    monkeypatch.setattr("tfx_passes.checking.files._MOST_SAMPLES", 100)

    def serve(x):
        return {"noisy": x + tf.random.normal([50], seed=1) * tf.tanh(9 + x * x), "plain": -x}

    return save(tmp_path / "in", serve, x=f32())


@both_endings
def test_random_outputs_are_compared_by_distribution(noisy, tmp_path, ending):
    checks = tfx_passes.convert(noisy, tmp_path / f"out{ending}").checks
    assert "2 outputs agree" in checks[0]
    assert "'noisy' of 'serving_default' is random; its distribution agrees" in checks[1]


def test_another_distribution_fails(noisy, tmp_path):
    message = failure(noisy, tmp_path / "out.tflite", Spoil("Tanh", lambda y: 1.5 * y))
    assert "another distribution" in message and "its spread" in message


def test_a_random_output_keeps_its_shape_in_every_call(tmp_path):
    source = save(
        tmp_path / "in", lambda x: {"y": tf.tanh(tf.random.normal(tf.shape(x)))}, x=f32(None)
    )
    assert "has shape [8], not [12]" in failure(
        source, tmp_path / "out.onnx", Spoil("Tanh", lambda y: y[:8])
    )


def test_equal_distributions_raise_no_alarm_and_a_stuck_draw_does():
    rng = np.random.default_rng(0)
    for _ in range(20):
        first, second = rng.integers(0, 3, (2, 40, 200))
        assert distribution_problem(first, second, None) is None
    first, second = rng.random((2, 400, 5))
    assert "is mostly between" in distribution_problem(first, second[:1].repeat(400, 0), None)


def test_what_was_not_compared_comes_first(tmp_path):
    source = save(tmp_path / "in", lambda x: {"y": -x, "z": x * np.nan}, x=f32(3))
    lines = str(tfx_passes.convert(source, tmp_path / "out.onnx")).splitlines()
    assert lines[0].startswith("check: not compared: output 'z'") and "1 output agrees" in lines[-1]
    unchecked = tfx_passes.convert(source, tmp_path / "other.onnx", check=False)
    assert str(unchecked).startswith("check: NOT run")


def test_a_call_that_rounding_decides_is_left_out_and_said_so(tmp_path):
    """The logistic map doubles an error in each step."""

    def serve(x, n):
        step = lambda i, y: (i + 1, tf.sin(np.pi * y))  # noqa: E731
        return {"y": tf.while_loop(lambda i, _: i < n, step, (0, tf.sigmoid(x)))[1]}

    source = save(tmp_path / "in", serve, x=f32(30), n=i32())
    report = tfx_passes.convert(source, tmp_path / "out.onnx")
    assert "seeded call 6" in report.gaps[-1] and "rounding alone" in report.gaps[-1]
    assert not any("seeded call 2" in gap for gap in report.gaps)


def test_a_loop_that_ends_only_on_real_inputs_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("tfx_passes.checking.reference._LEAST_PATIENCE", 0.2)

    def serve(x):
        return {"y": tf.while_loop(lambda n: n != 77, lambda n: [n % 1000], [tf.size(x)])[0]}

    source = save(tmp_path / "in", serve, x=f32(None))
    report = tfx_passes.convert(source, tmp_path / "out.onnx", inputs={"x": np.zeros(77)})
    assert "does not come to an end" in report.gaps[0] and "in 1 call" in report.checks[-1]


def test_a_model_that_writes_files_is_not_run(tmp_path):
    note = tmp_path / "note"

    def serve(x):
        tf.print(x, output_stream=f"file://{note}")
        return {"y": x + 1}

    source = save(tmp_path / "in", serve, x=f32(2))
    with pytest.raises(RefusedError, match=r"PrintV2 node .* --trust"):
        tfx_passes.convert(source, tmp_path / "out.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_print_to_the_console_is_left_out_and_said_so(tmp_path):
    def serve(x):
        tf.print("x is", x)
        return {"y": x + 1}

    report = tfx_passes.convert(save(tmp_path / "in", serve, x=f32(2)), tmp_path / "out.tflite")
    assert re.search("a file cannot print, so it lacks .*PrintV2", str(report))


def test_what_loading_runs_needs_trust_too(tmp_path):
    class Resource(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[])

        def _initialize(self):
            tf.io.write_file(str(tmp_path / "note"), "text")

    source = save(tmp_path / "in", lambda x: {"y": -x}, [Resource()], x=f32())
    with pytest.raises(RefusedError, match=r"WriteFile node .* --trust"):
        tfx_passes.convert(source, tmp_path / "out.tflite")
    tfx_passes.convert(source, tmp_path / "unchecked.tflite", check=False)
    assert not (tmp_path / "note").exists()
    tfx_passes.convert(source, tmp_path / "out.tflite", trust=True)
    assert (tmp_path / "note").exists()
