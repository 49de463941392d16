import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.support import f32, normal, save, saved_ops
from tfx_passes import testing
from tfx_passes.checking.consumers import open_model
from tfx_passes.ir import ancestors, loops_in
from tfx_passes.ops.state import is_variable_op

LIFT = ["lift-resources"]
v1 = tf.compat.v1


def variable_ops(outcome):
    """The ops on variables, which must all be in the entry function."""
    graph = outcome.module.graph
    nodes = [n for f in outcome.module.functions() for n in f.nodes if is_variable_op(n.op)]
    assert all(node.function is graph for node in nodes)
    return sorted(node.op for node in nodes)


def only(outcome, op):
    (node,) = (node for node in outcome.module.graph.nodes if node.op == op)
    return node


def test_loop_keeps_its_counter_and_carries_the_value():
    total, scale = tf.Variable(normal(3)), tf.Variable(2.0)

    def fn(x, n):
        for _ in tf.range(n):
            total.assign_add(x * scale)
        return total + 0

    outcome = testing.assert_fires(LIFT, fn, (normal(3), 4), (normal(3), 0))
    assert variable_ops(outcome) == ["AssignVariableOp", "ReadVariableOp", "ReadVariableOp"]
    (loop,) = loops_in(outcome.module.graph)
    assert loop.reserved_slots == 2
    assert tf.resource not in [value.dtype for value in loop.operands]


def test_write_in_the_condition_happens_once_more_than_the_body():
    tests = tf.Variable(0)

    def fn(n):
        return tf.while_loop(lambda i: tests.assign_add(1) * 0 + i < n, lambda i: [i + 1], [0])

    outcome = testing.assert_fires(LIFT, fn, (3,), (0,))
    assert variable_ops(outcome) == ["AssignVariableOp", "ReadVariableOp"]
    outcome.function(tf.constant(3))
    assert tests.numpy() == 4


def test_a_variable_that_every_path_overwrites_is_not_read():
    v = tf.Variable(1.0)

    def fn(x):
        if x > 0:
            v.assign(x)
        else:
            v.assign(-x)
        return v * 2

    outcome = testing.assert_fires(LIFT, fn, (2.0,), (-3.0,))
    assert variable_ops(outcome) == ["AssignVariableOp"]


def test_a_variable_may_change_its_shape():
    seen = tf.Variable([1.0], shape=[None])

    def fn(x, n):
        for _ in tf.range(n):
            seen.assign(tf.concat([seen, x], 0))
        return tf.reduce_sum(seen)

    outcome = testing.assert_fires(LIFT, fn, (normal(2), 3), (normal(2), 0), (normal(2), 1))
    assert variable_ops(outcome) == ["AssignVariableOp", "ReadVariableOp"]


def test_an_optimizer_op_in_a_loop_takes_all_its_slots_along():
    w, velocity = tf.Variable(normal(3)), tf.Variable(normal(3, seed=1))

    def fn(g):
        for _ in tf.range(3):
            tf.raw_ops.ResourceApplyMomentum(
                var=w.handle, accum=velocity.handle, lr=0.1, grad=g * w, momentum=0.9
            )
        return w + 0

    outcome = testing.assert_fires(LIFT, fn, (normal(3),), (normal(3, seed=2),))
    assert variable_ops(outcome) == ["AssignVariableOp"] * 2 + ["ReadVariableOp"] * 2


def test_a_shared_function_gets_each_callers_variable():
    a, b = tf.Variable(1.0), tf.Variable(10.0)
    bump = tf.function(lambda v, x: v.assign_add(x) + 0)
    outcome = testing.assert_fires(LIFT, lambda x: bump(a, bump(b, bump(a, x))), (1.0,), (2.0,))
    assert variable_ops(outcome) == ["AssignVariableOp"] * 2 + ["ReadVariableOp"] * 2


def test_a_training_step_whose_forward_call_returns_handles():
    w = tf.Variable(normal(2))

    @tf.function
    def net(h):
        for _ in tf.range(2):
            h = tf.tanh(h * w)
        return h

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(net(x))
        w.assign_sub(0.1 * tape.gradient(loss, w))
        return loss

    outcome = testing.assert_fires(LIFT, step, (normal(2),), (normal(2),))
    assert variable_ops(outcome) == ["AssignVariableOp", "ReadVariableOp"]


def test_gradients_reach_what_is_only_read_and_do_not_pass_through_a_write():
    w, cache = tf.Variable(normal(3)), tf.Variable(normal(3, seed=1))

    def fn(x):
        for _ in tf.range(2):
            x = tf.tanh(x * w)
        cache.assign(x)
        return x + tf.sin(cache)

    outcome = testing.assert_fires(LIFT, fn, (normal(3),))
    x, slopes = tf.constant(normal(3)), []
    for function in (tf.function(fn), outcome.function):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        slopes.append(tape.gradient(y, [x, w]))
    np.testing.assert_allclose(*slopes, rtol=1e-5)


def test_the_write_waits_for_an_assertion_and_a_print_waits_for_the_write():
    v = tf.Variable(1.0)

    def fn(x):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=x > 0, data=[x])]):
            for _ in tf.range(2):
                v.assign_add(x)
        with tf.control_dependencies([v.assign_add(1.0, read_value=False)]):
            tf.raw_ops.PrintV2(input="", end="")
        return x

    outcome = testing.assert_fires([*LIFT, "prune"], fn, (2.0,))
    assert only(outcome, "AssignVariableOp") in ancestors([only(outcome, "PrintV2")])
    with pytest.raises(tf.errors.InvalidArgumentError):
        outcome.function(tf.constant(-1.0))
    assert v.numpy() == 1


def test_python_that_runs_afterwards_sees_the_write():
    v = tf.Variable(1.0)

    def fn(x):
        v.assign_add(x)
        with tf.control_dependencies([v.assign_add(x, read_value=False)]):
            return tf.py_function(lambda: v.numpy(), [], tf.float32)

    testing.assert_fires(LIFT, fn, (2.0,))


def test_declines_when_python_runs_between_two_uses():
    v = tf.Variable(1.0)

    def fn(x):
        with tf.control_dependencies([v.assign_add(x, read_value=False)]):
            seen = tf.py_function(lambda: v.numpy(), [], tf.float32)
        return v.assign_add(seen) + 0

    testing.assert_declines(LIFT, fn, (2.0,), reason="EagerPyFunc")


def test_declines_handles_chosen_at_run_time():
    a, b = tf.Variable(1.0), tf.Variable(2.0)

    def fn(x):
        handle = tf.cond(x > 0, lambda: a.handle, lambda: b.handle)
        with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=handle, value=x)]):
            return a + b

    testing.assert_declines(LIFT, fn, (1.0,), (-1.0,), reason="chooses among handles")


def test_declines_a_variable_passed_twice():
    v = tf.Variable(1.0)

    @tf.function(input_signature=[tf.TensorSpec([], tf.resource)] * 2)
    def copy(source, target):
        value = tf.raw_ops.ReadVariableOp(resource=source, dtype=tf.float32)
        tf.raw_ops.AssignAddVariableOp(resource=target, value=value)
        return value

    testing.assert_declines(LIFT, lambda: copy(v.handle, v.handle), (), (), reason="two handles")


def test_declines_a_handle_that_escapes():
    v = tf.Variable(1.0)

    def fn(x):
        tf.raw_ops.DisableCopyOnRead(resource=v.handle)
        return v.assign_add(x) + v.assign_add(x)

    testing.assert_declines(LIFT, fn, (1.0,), reason="may do anything with it")


def test_declines_a_test_for_initialisation():
    v = tf.Variable(1.0)
    testing.assert_declines(
        LIFT, lambda: tf.cond(v.is_initialized(), lambda: v + 1, lambda: 0.0), (), reason="no value"
    )


@pytest.mark.parametrize("passes", [LIFT, ["keep-signatures", *LIFT]])
def test_a_saved_model_keeps_its_variables(passes, tmp_path):
    total = tf.Variable(0.0)

    def fn(x):
        for i in tf.range(3):
            total.assign_add(x[i])
        return {"y": total + 0}

    source = save(tmp_path / "in", fn, [total], x=f32(3))
    report = tfx_passes.transform_saved_model(source, tmp_path / "out", passes, verify=True)
    assert not report.declined
    assert not saved_ops(tmp_path / "out")["AssignAddVariableOp"]
    run = open_model("tf", tmp_path / "out")
    assert [run({"x": np.float32([1, 2, 3])})["y"] for _ in range(2)] == [6, 12]


def test_in_a_graph_def_the_output_waits_for_the_write():
    with tf.Graph().as_default() as graph:
        v = v1.Variable(1.0, name="v", use_resource=True)

        def body(i):
            with tf.control_dependencies([v.assign_add(2.0, read_value=False)]):
                return [i + 1]

        tf.identity(tf.while_loop(lambda i: i < 3, body, [0])[0], "steps")
    lifted = tfx_passes.transform_graph_def(graph.as_graph_def(), ["steps"], LIFT)
    assert not any(is_variable_op(n.op) for f in lifted.library.function for n in f.node_def)
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(lifted, name="")
        session.run("v/Assign")
        assert session.run("steps:0") == 3
        assert session.run("v/Read/ReadVariableOp:0") == 7


def test_declines_references_and_writes_that_run_apart():
    with tf.Graph().as_default() as graph:
        old = v1.Variable(1.0, name="old", use_resource=False)
        new = v1.Variable(1.0, name="new", use_resource=True)
        tf.add(v1.assign_add(old, 1.0), new.assign_add(1.0), "up")
        tf.identity(new.assign_sub(1.0), "down")
    reports = []
    tfx_passes.transform_graph_def(
        graph.as_graph_def(), ["up", "down"], LIFT, on_report=reports.append
    )
    reasons = {item.node: item.reason for item in reports[0].declined}
    assert "TF1 reference" in reasons["old"] and "apart from each other" in reasons["new"]
    assert not reports[0].changed
