"""Lists under XLA, which needs every size before it runs."""

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.support import f32, i32, normal
from tfx_passes import testing

X = normal(6, 2)


def growing():
    return tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[2])


def compiled(fn, capacity=None):
    rewritten = tfx_passes.rewrite(fn, target="xla", capacity=capacity)
    return lambda *args: tf.function(rewritten, jit_compile=True)(*map(tf.constant, args))


def filtered(x, n):
    items = growing()
    for i in tf.range(n):
        if x[i % 6, 0] > -0.5:
            items = items.write(items.size(), x[i % 6])
    return items.stack()


def strided(x, n):
    items = growing()
    for i in tf.range(n + 4, 1, -3):
        items = items.write(i, x[0])
    return items.stack()


def nested(x, n):
    items = growing().write(0, x[1])
    for i in tf.range(n):
        for _ in tf.range(i + 1):
            items = items.write(items.size(), x[0] * tf.cast(i, tf.float32))
    return items.stack()


def limited(x, n):
    def body(h, items):
        return 0.5 * h, items.write(items.size(), h)

    def is_loud(h, _):
        return tf.reduce_max(tf.abs(h)) * tf.cast(n, tf.float32) > 0.01

    return tf.while_loop(is_loud, body, (x[0], growing()), maximum_iterations=5)[1].stack()


def prefixes(x, n):
    parts = tf.TensorArray(tf.float32, n + 1, infer_shape=False, element_shape=[None, 2])
    for i in tf.range(n + 1):
        parts = parts.write(i, x[: i + 1])
    return parts.concat()


def copied_prefixes(x, n):
    first, second = (
        tf.TensorArray(tf.float32, n + 1, infer_shape=False, element_shape=[None, 2])
        for _ in range(2)
    )
    for i in tf.range(n + 1):
        first = first.write(i, x[: i + 1])
    for i in tf.range(n + 1):
        second = second.write(n - i, first.read(i) * x[0])
    return second.concat()


@pytest.mark.parametrize("fn", [filtered, strided, nested, limited, prefixes, copied_prefixes])
def test_the_bound_is_derived(fn):
    run = compiled(fn)
    for n in (0, 4):
        np.testing.assert_allclose(run(X, n), tf.function(fn)(X, tf.constant(n)), 1e-5, strict=True)


def halving(steps, finish):
    """``steps`` elements, in a loop whose condition says nothing of that."""
    items, rest = growing(), 2.0 ** tf.cast(steps, tf.float32)
    while rest > 1.5:
        items, rest = items.write(items.size(), tf.fill([2], rest)), rest / 2
    return finish(items)


def widening(steps):
    parts = tf.TensorArray(tf.float32, 2, infer_shape=False, element_shape=[None])
    for i in tf.range(2):
        parts = parts.write(i, tf.boolean_mask(tf.range(9.0), tf.range(9) < steps * i))
    return tf.reduce_sum(parts.read(1))


UNBOUNDED = {
    "stack": lambda steps: halving(steps, lambda items: items.stack()),
    "sum": lambda steps: halving(steps, lambda items: tf.reduce_sum(items.stack())),
    "last": lambda steps: halving(steps, lambda items: items.read(steps - 1)),
    "wide element": widening,
}


def test_a_masked_element_is_bounded_by_its_mask():
    assert compiled(widening)(3) == 3


def test_refuses_without_a_capacity():
    with pytest.raises(tfx_passes.RefusedError, match=r"TensorArrayV2.*--capacity=N"):
        compiled(UNBOUNDED["stack"])(3)


@pytest.mark.parametrize("name", UNBOUNDED)
def test_passing_the_capacity_is_an_error_never_a_cut(name):
    fn = UNBOUNDED[name]
    run = compiled(fn, capacity=4)
    np.testing.assert_array_equal(run(4), tf.function(fn)(tf.constant(4)), strict=True)
    with pytest.raises(tf.errors.InternalError, match="Device assignment"):
        run(5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="capacity exceeded"):
        tfx_passes.rewrite(fn, target="xla", capacity=4)(tf.constant(5))


def test_a_tape_works_around_a_compiled_loop():
    def rnn(x):
        return tf.scan(lambda h, row: tf.tanh(h * row), x)

    def slope(fn):
        x = tf.constant(X)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = fn(x)
        return tape.gradient(y, x)

    rewritten = tfx_passes.rewrite(rnn, target="xla")
    np.testing.assert_allclose(
        tf.function(lambda: slope(rewritten), jit_compile=True)(), slope(rnn), 1e-4, 1e-6
    )


def saliency(x, n):
    with tf.GradientTape() as tape:
        tape.watch(x)
        h = tf.while_loop(lambda i, _: i < n, lambda i, h: (i + 1, tf.tanh(h + x[0])), (0, x))[1]
    return tape.gradient(h, x)


def test_saved_shapes_are_forwarded():
    options = {"signature": [f32(None, 2), i32()]}
    before = testing.check("prune", saliency, (X, 3), **options)
    after = testing.check("forward-list-values,prune", saliency, (X, 3), (X[:1], 0), **options)
    assert after.report.passes[0].changed
    assert after.ops["TensorListPopBack"] < before.ops["TensorListPopBack"]


def test_values_that_vary_are_not_forwarded():
    def count(n):
        return tf.foldl(lambda total, i: total + i, tf.map_fn(lambda i: i * i, tf.range(n)))

    assert not testing.check("forward-list-values", count, (4,)).report.changed
