import pytest
import tensorflow as tf

import tfx_passes
from tests.support import normal
from tfx_passes import testing
from tfx_passes.ir import loops_in, regions_in

PRUNE = ["prune"]
v1 = tf.compat.v1


def test_removes_dead_nodes_and_keeps_effects():
    v = tf.Variable(1.0)

    def fn(x):
        tf.exp(x) + tf.random.uniform([]) + v
        v.assign_add(x)
        tf.raw_ops.Assert(condition=x > 0, data=[x])
        return tf.identity(tf.identity(x * 2))

    outcome = testing.assert_fires(PRUNE, fn, (1.0,))
    assert not {"Exp", "RandomUniform", "ReadVariableOp"} & outcome.ops.keys()
    assert outcome.ops["Identity"] == 1
    with pytest.raises(tf.errors.InvalidArgumentError):
        outcome.function(tf.constant(-1.0))


def test_removes_carries_that_only_feed_each_other():
    def fn(x):
        def body(i, y, a, b):
            return i + 1, tf.tanh(y), tf.sin(b), tf.cos(a)

        return tf.while_loop(lambda i, *_: i < 3, body, (0, x, x, x))[1]

    outcome = testing.assert_fires(PRUNE, fn, (normal(2),), gradients=True)
    (loop,) = loops_in(outcome.module.graph)
    assert (len(loop.operands), loop.reserved_slots) == (4, 2)


def test_removes_unused_arguments_and_forwarded_results_of_branches():
    v = tf.Variable(1.0)

    def fn(x, y):
        def branch(op):
            tf.exp(v)
            return op(x), y

        return tf.cond(x > 0, lambda: branch(tf.sin), lambda: branch(tf.cos))

    outcome = testing.assert_fires(PRUNE, fn, (1.0, 2.0), (-1.0, 2.0), gradients=True)
    (branch,) = regions_in(outcome.module.graph)
    assert (len(branch.operands), len(branch.node.outputs)) == (1, 1)


def test_a_shared_function_loses_what_no_caller_needs():
    @tf.function
    def shared(a, b, unused):
        return tf.sin(a), tf.cos(b), tf.exp(unused), b

    def fn(x):
        first, _, _, same = shared(x, x + 1, x + 2)
        return first + same + shared(x * 2, x * 3, x * 4)[1]

    outcome = testing.assert_fires(PRUNE, fn, (normal(2),), gradients=True)
    first, second = regions_in(outcome.module.graph)
    assert first.callee is second.callee and not outcome.ops["Exp"]
    assert (len(first.operands), len(first.node.outputs)) == (2, 2)


def test_a_shared_loop_body_loses_a_dead_carry():
    @tf.function
    def cond(i, y, dead):
        return i < 3

    @tf.function
    def body(i, y, dead):
        return i + 1, tf.tanh(y), tf.exp(dead)

    def fn(x):
        functions = {
            key: f.get_concrete_function(tf.constant(0), x, x)
            for key, f in (("cond", cond), ("body", body))
        }
        for _ in range(2):
            x = tf.raw_ops.While(input=[tf.constant(0), x, x], **functions)[1]
        return x

    outcome = testing.assert_fires(PRUNE, fn, (normal(2),))
    assert [len(loop.operands) for loop in loops_in(outcome.module.graph)] == [2, 2]


def test_order_that_passes_through_a_dead_operand_stays():
    with tf.Graph().as_default() as graph:
        v = v1.Variable(1.0, name="v", use_resource=True)
        with tf.control_dependencies([v.assign_add(1.0, read_value=False)]):
            dead = tf.exp(tf.constant(0.0))
        tf.identity(tf.function(lambda unused: v + 0)(dead), "y")
    pruned = tfx_passes.transform_graph_def(graph.as_graph_def(), ["y", "v/Assign"], PRUNE)
    assert "Exp" not in {node.op for node in pruned.node}
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(pruned, name="")
        session.run("v/Assign")
        assert session.run("y:0") == 2
