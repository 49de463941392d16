import tensorflow as tf

from tests.support import f32, normal
from tfx_passes import testing

PASS = "unflatten-products"
W = normal(3, 4)


def test_a_dense_layer_on_sequences_of_any_length():
    calls = (normal(2, 5, 3),), (normal(1, 0, 3),)
    outcome = testing.check(
        f"fold-constants,{PASS},prune",
        lambda x: tf.tensordot(x, W, 1),
        *calls,
        signature=[f32(None, None, 3)],
        gradients=True,
    )
    assert outcome.report.passes[1].changes == {"products unflattened": 1}
    assert (outcome.ops["BatchMatMulV2"], outcome.ops["Reshape"]) == (1, 0)


def test_transposed_weights():
    def layer(x):
        return tf.reshape(tf.matmul(tf.reshape(x, [-1, 3]), W.T, transpose_b=True), [2, 5, 4])

    testing.assert_fires(PASS, layer, (normal(2, 5, 3),))


def test_declines_a_result_with_other_leading_axes():
    def layer(x):
        return tf.reshape(tf.reshape(x, [-1, 3]) @ W, [5, 2, 4])

    testing.assert_declines(PASS, layer, (normal(2, 5, 3),), reason="leading axes")
