import tensorflow as tf

from tfx_passes import testing
from tfx_passes.analysis.effects import is_token
from tfx_passes.ir import ancestors, loops_in, regions_in

CHAIN = ["chain-effects"]


def effects_behind_results(function):
    """For each result, the ops on variables that it waits for."""
    return [
        sorted(node.op for node in ancestors([value.node]) if node.op.endswith("VariableOp"))
        for value in function.results
    ]


def two_counters():
    a, b = tf.Variable(1, dtype=tf.int64), tf.Variable(2, dtype=tf.int64)

    def step(i):
        a.assign((a * 3 + i) % 1009, read_value=False)  # The order of iterations shows.
        b.assign_add(i, read_value=False)

    return a, b, step


def test_each_variable_gets_a_chain_that_survives_other_passes():
    a, b, step = two_counters()

    def fn(n):
        for i in tf.range(n, dtype=tf.int64):
            step(i)
        return a + b

    calls = [(tf.constant(n, tf.int64),) for n in (500, 0, 1)]
    outcome = testing.check(CHAIN, fn, *calls, target="tf")
    assert outcome.report.passes[0].changes == {"chains made": 2}
    (loop,) = loops_in(outcome.module.graph)
    *data, first, second = effects_behind_results(loop.body)
    assert not any(data) and not any(node.op.endswith("Op") for node in loop.body.exit.controls)
    assert sorted([first, second]) == [
        ["AssignAddVariableOp"],
        ["AssignVariableOp", "ReadVariableOp"],
    ]


def test_tokens_pass_through_calls():
    a, b, step = two_counters()
    step = tf.function(step)

    def fn(n):
        for i in tf.range(n, dtype=tf.int64):
            step(i)
            step(i + 1)
        return a + b

    outcome = testing.assert_fires(CHAIN, fn, (tf.constant(300, tf.int64),))
    (loop,) = loops_in(outcome.module.graph)
    for call in regions_in(loop.body):
        assert all(is_token(value.node) for value in call.operands[-2:])
        assert sorted(map(len, effects_behind_results(call.callee))) == [1, 2]
        assert not call.callee.exit.controls


def test_the_condition_sees_the_last_write():
    v = tf.Variable(0.0)
    matrix = tf.ones([64, 64])

    def body(i):
        v.assign_add(tf.reduce_mean(matrix @ matrix) / 64, read_value=False)
        return [i + 1]

    testing.assert_fires(CHAIN, lambda: tf.while_loop(lambda i: v < 50, body, [0]), ())


def test_declines_effects_on_no_variable():
    v = tf.Variable(0)

    def fn(n):
        for i in tf.range(n):
            tf.raw_ops.Assert(condition=i < 9, data=[i])
            v.assign_add(i)
        return v + 0

    testing.assert_declines(CHAIN, fn, (3,), reason="Assert")


def test_declines_variables_that_may_alias():
    v = tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([], tf.resource)] * 2)
    def bump(a, b):
        for i in tf.range(3):
            tf.raw_ops.AssignAddVariableOp(resource=a, value=i)
            tf.raw_ops.AssignAddVariableOp(resource=b, value=i)
        return 0

    testing.assert_declines(CHAIN, lambda: bump(v.handle, v.handle), (), reason="may alias")
