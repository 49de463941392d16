import tensorflow as tf

from tests.support import normal
from tfx_passes import testing
from tfx_passes.ir import loops_in

PASS = "hoist-shared-weights"
X, W = normal(1, 64), normal(64, 64) / 8


def looped(x, w):
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y @ w)), (0, x))[1]


def test_a_weight_that_is_also_read_outside_is_passed_in():
    def model(x):
        w = tf.constant(W)
        return looped(x @ w, w)

    outcome = testing.check(f"sink-constants,prune,{PASS}", model, (X,), settles=False)
    assert outcome.report.passes[-1].changes == {"constants hoisted": 1}
    (loop,) = loops_in(outcome.module.graph)
    (product,) = (node for node in loop.body.nodes if node.op == "MatMul")
    assert product.inputs[1] in loop.body.params
    assert not testing.check(PASS, outcome.function, (X,)).report.changed


def test_a_weight_that_only_the_loop_reads_stays_there():
    assert not testing.check(PASS, lambda x: looped(x, W), (X,)).report.changed
