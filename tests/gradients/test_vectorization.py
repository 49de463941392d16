import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from gradients.installation import installed
from tests.gradients.support import normal

XS = tf.constant(normal(3, 5, 2), tf.float32)


def scanned(x):
    return tf.reduce_sum(tf.scan(lambda h, row: tf.tanh(h / 2 + row), x))


def for_each_example(function, mapper):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    return tf.function(lambda xs: mapper(gradient, xs))(XS)


@pytest.mark.parametrize("target", [None, "tf"])
def test_the_gradient_of_a_loop_is_vectorized(target):
    function = tfx_passes.rewrite(scanned, target=target) if target else scanned
    with installed():
        got = for_each_example(function, tf.vectorized_map)
    np.testing.assert_allclose(got, for_each_example(scanned, tf.map_fn), 1e-5)


def test_tensorflow_alone_raises():
    with pytest.raises(TypeError, match="variant"):
        for_each_example(scanned, tf.vectorized_map)
