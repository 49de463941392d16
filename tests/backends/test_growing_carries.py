import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.support import f32, i32, normal
from tfx_passes import testing

PASS = "pad-growing-carries"
X = normal(2, 3)


def appending(keep_going, append=lambda i, cache, row: tf.concat([cache, row], 0)):
    def run(x, n):
        def body(i, cache):
            return i + 1, append(i, cache, tf.sin(tf.reduce_mean(cache, 0, keepdims=True)))

        invariants = (tf.TensorShape([]), tf.TensorShape([None, 3]))
        return tf.while_loop(lambda i, cache: keep_going(i, cache, n), body, (0, x), invariants)[1]

    return run


def counted(i, cache, n):
    return i < n


def until_long(i, cache, n):
    return tf.shape(cache)[0] < n


def sometimes(i, cache, row):
    return tf.cond(i % 2 == 0, lambda: tf.concat([cache, row, row], 0), lambda: cache)


BOUNDED = {
    "appends": appending(counted),
    "appends in a branch": appending(counted, sometimes),
    "shrinks": appending(
        lambda i, cache, n: tf.shape(cache)[0] > 1, lambda i, cache, row: cache[1:]
    ),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_the_bound_is_derived(name):
    fn = BOUNDED[name]
    outcome = testing.assert_fires(PASS, fn, (X, 0), (X, 5), signature=[f32(None, 3), i32()])
    assert "XlaCallModule" not in outcome.ops
    compiled = tf.function(tfx_passes.rewrite(fn, target="xla"), jit_compile=True)
    for n in (0, 5):
        expected = tf.function(fn)(tf.constant(X), tf.constant(n))
        np.testing.assert_allclose(
            compiled(tf.constant(X), tf.constant(n)), expected, 1e-5, strict=True
        )


def test_a_carry_that_takes_its_size_from_another():
    def run(x, n):
        def body(i, a, b, c):
            return i + 1, c, tf.concat([a, a[:0]], 0), tf.maximum(a, b) - 1

        return tf.while_loop(lambda i, *_: i < n, body, (0, x, x, x))[3]

    padded = tfx_passes.rewrite(
        tf.function(run, input_signature=[f32(None, 3), i32()]), target="xla", capacity=8
    )
    np.testing.assert_allclose(
        tf.function(padded, jit_compile=True)(X, tf.constant(3)), X - 1, 1e-6
    )


def test_declines_without_a_bound():
    testing.assert_declines(PASS, appending(until_long), (X, 4), reason="--capacity=N")


def test_leaves_a_carry_that_keeps_its_shape():
    fn = appending(until_long, lambda i, cache, row: cache + row)
    outcome = testing.check(PASS, fn, (X, 0), signature=[f32(None, 3), i32()])
    assert not outcome.report.changed and not outcome.report.declined


@pytest.mark.parametrize("jit", [False, True])
def test_passing_the_capacity_is_an_error(jit):
    fn = appending(until_long)
    rewritten = tf.function(tfx_passes.rewrite(fn, target="xla", capacity=6), jit_compile=jit)
    x = tf.constant(X)
    np.testing.assert_allclose(rewritten(x, tf.constant(6)), fn(x, 6), 1e-5, strict=True)
    with pytest.raises(
        tf.errors.OpError, match="Device assignment" if jit else "capacity exceeded"
    ):
        rewritten(x, tf.constant(7))
