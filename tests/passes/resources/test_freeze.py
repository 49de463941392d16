import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.backends.test_frozen import save_v1
from tests.support import f32, normal, save, saved_ops
from tfx_passes import testing
from tfx_passes.checking.consumers import open_model
from tfx_passes.errors import RefusedError
from tfx_passes.formats.saved_model.model import read_saved_model
from tfx_passes.ir import Tensor
from tfx_passes.manager import PassManager
from tfx_passes.ops.state import is_variable_op
from tfx_passes.rewriting.options import Options

FREEZE = ["freeze"]


def test_every_kind_of_read_at_any_depth():
    table, w = tf.Variable(normal(4, 3)), tf.Variable(normal(3))
    lookup = tf.function(lambda v, i: tf.gather(v, i))

    def fn(ids):
        total = tf.cast(tf.raw_ops.VariableShape(input=table.handle)[0], tf.float32) + w
        for i in ids:
            if i > 1:
                total += lookup(table, i) + lookup(w, i - 1)
            else:
                total *= table.gather_nd([[i, 0]])
        rows = tf.raw_ops.ResourceGather(
            resource=table.handle, indices=ids[:, None] % 3, dtype=tf.float32, batch_dims=1
        )
        return total, rows, table.is_initialized()

    outcome = testing.assert_fires(FREEZE, fn, (np.int32([0, 3, 2, 1]),))
    assert not any(map(is_variable_op, outcome.ops))


def test_a_shared_function_may_get_a_frozen_and_a_written_variable():
    fixed, written = tf.Variable(2.0), tf.Variable(3.0)
    scale = tf.function(lambda v, x: v * x)

    def fn(x):
        written.assign_add(x)
        return scale(fixed, x) + scale(written, x)

    outcome = testing.assert_fires(FREEZE, fn, (1.0,), (2.0,))
    assert outcome.ops["ReadVariableOp"] == 1


def test_declines_a_written_variable():
    v = tf.Variable(1.0)
    testing.assert_declines(FREEZE, lambda x: v.assign_add(x) + 0, (1.0,), reason="Python")


def test_drops_a_variable_that_no_output_observes(tmp_path):
    calls, twice, w = tf.Variable(0), tf.Variable(0), tf.Variable(2.0)

    def fn(x):
        for _ in tf.range(2):
            twice.assign(2 * calls.assign_add(1))
        return {"y": x * w}

    source = save(tmp_path / "in", fn, [calls, twice, w], x=f32())
    report = tfx_passes.transform_saved_model(source, tmp_path / "out", FREEZE, verify=True)
    assert report.passes[0].changes["variables dropped"] == 2
    frozen = tf.saved_model.load(tmp_path / "out")
    assert frozen.signatures["serving_default"](x=tf.constant(3.0))["y"] == 6


def test_says_which_pass_takes_an_observed_write(tmp_path):
    v = tf.Variable(1.0)
    source = save(tmp_path / "in", lambda x: {"y": v.assign_add(x) + 0}, [v], x=f32())
    report = tfx_passes.transform_saved_model(source, tmp_path / "out", FREEZE)
    assert not report.changed and "run 'state-to-io'" in report.declined[0].reason


def test_tf1_references(tmp_path):
    def build(x):
        w, table, calls = (
            tf.compat.v1.Variable(v, use_resource=False) for v in (2.0, [1.0, 5.0], 0)
        )
        with tf.control_dependencies([calls.assign_add(1)]):
            return {"serving_default": {"y": x * w + tf.gather(table, 1), "w": w}}

    source, out = save_v1(tmp_path / "in", build), tmp_path / "out"
    tfx_passes.transform_saved_model(source, out, FREEZE, verify=True)
    assert not any(map(is_variable_op, saved_ops(out)))
    assert open_model("tf", out)({"x": np.float32(3)}) == {"y": 11, "w": 2}


def test_refuses_more_than_two_gigabytes_without_reading_them(tmp_path):
    a, b = (tf.Variable([1.0], shape=[None], name=name) for name in "ab")
    source = save(tmp_path / "in", lambda x: {"y": x * a + b}, [a, b], x=f32())
    module = read_saved_model(source).module
    for variable in module.variables:
        size = {"a": 300_000_000, "b": 400_000_000}[variable.name]
        variable.value = Tensor(tf.float32, (size,), lambda: pytest.fail("a tensor was read"))
    with pytest.raises(RefusedError, match=r"2\.6 GB of constants.*'b'.*2 GB.*'tf' and 'xla'"):
        PassManager(Options(target="frozen")).run(module)
