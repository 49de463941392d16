import tensorflow as tf

from tests.support import normal
from tfx_passes import testing

X = normal(2, 3)


def matmul_weights(outcome):
    nodes = (node for function in outcome.module.functions() for node in function.nodes)
    return [node.inputs[1].constant() is not None for node in nodes if node.op == "MatMul"]


def test_sinks_through_calls_loops_and_branches():
    @tf.function
    def inner(h, w):
        for i in tf.range(3):
            h = h @ w if i > 0 else -h @ w
        return h

    def fn(x):
        return inner(x, tf.constant(normal(3, 3)))

    outcome = testing.assert_fires("sink-constants", fn, (X,), gradients=True)
    assert matmul_weights(outcome) == [True, True]


def test_a_carry_that_starts_as_a_constant_is_not_one():
    def fn(x):
        start = [x, tf.constant(normal(3, 3))]
        return tf.while_loop(
            lambda *_: True, lambda h, w: (h @ w, w * 2), start, maximum_iterations=3
        )

    assert matmul_weights(testing.check("sink-constants", fn, (X,))) == [False]


def test_an_invariant_that_another_carry_copies():
    def fn(x):
        start = [x, tf.constant(normal(2, 3))]
        return tf.while_loop(lambda *_: True, lambda h, w: (w, w), start, maximum_iterations=1)

    testing.assert_fires("sink-constants", fn, (X,))


def test_a_shared_function_is_left_alone():
    inner = tf.function(tf.matmul)

    def fn(x):
        return inner(inner(x, tf.constant(normal(3, 3))), tf.constant(normal(3, 3, seed=1)))

    assert not testing.check("sink-constants", fn, (X,)).report.changed
