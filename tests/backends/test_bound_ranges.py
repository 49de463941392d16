import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tfx_passes import testing


def triangle(n):
    total = 0
    for i in tf.range(n):
        total += tf.reduce_sum(tf.range(1, i + 2))
    return total


def halvings(n):
    count = 0
    while n > 1:
        n, count = n // 2, count + 1
    return tf.range(count)


def test_the_bound_is_derived():
    outcome = testing.assert_fires("bound-ranges", triangle, (0,), (4,))
    assert "XlaCallModule" not in outcome.ops
    assert (
        tf.function(tfx_passes.rewrite(triangle, target="xla"), jit_compile=True)(tf.constant(4))
        == 20
    )


def test_declines_without_a_bound():
    testing.assert_declines("bound-ranges", halvings, (9,), reason="--capacity=N")


def test_passing_the_capacity_is_an_error():
    compiled = tf.function(tfx_passes.rewrite(halvings, target="xla", capacity=3), jit_compile=True)
    np.testing.assert_array_equal(compiled(tf.constant(9)), [0, 1, 2])
    with pytest.raises(tf.errors.InternalError):
        compiled(tf.constant(16))
