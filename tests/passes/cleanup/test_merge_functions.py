import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.formats.models import assert_same, serve_with_objects
from tests.support import normal, saved_ops
from tfx_passes import testing, transform_saved_model
from tfx_passes.passes.cleanup.merge_functions import MergeFunctions

MERGE = [MergeFunctions()]
X = normal(4)


def both(first, second):
    """Traces each on its own, so that even one Python function gives two graphs."""
    f, g = tf.function(lambda a, b: first(a, b)), tf.function(lambda c, d: second(c, d))
    return lambda x: (f(x, x + 1), g(x * 2, x))


def test_merges_functions_that_differ_in_names_only():
    w = tf.Variable(normal(4))

    def named(name):
        def fn(a, b):
            h = tf.function(lambda h: tf.tanh(h, name=name))(a * w)
            return tf.while_loop(lambda h: True, lambda h: [h * b], [h], maximum_iterations=2)[0]

        return fn

    outcome = testing.assert_fires(MERGE, both(named("one"), named("two")), (X,), gradients=True)
    assert (outcome.ops["Tanh"], outcome.ops["StatelessWhile"]) == (1, 1)


def test_equal_weights_merge():
    def fn(a, b):
        return a * tf.constant(normal(100, 4)) + b

    assert testing.assert_fires(MERGE, both(fn, fn), (X,)).ops["Const"] == 3


def with_gradient(factor):
    return tf.custom_gradient(lambda a: (a + 1, lambda upstream: upstream * factor))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda a, b: a - b, lambda a, b: b - a),
        (lambda a, b: (a + b, a * b), lambda a, b: (a + b, a * b)[::-1]),
        (lambda a, b: 1 / (a * 0.0), lambda a, b: 1 / (a * -0.0)),
        (lambda a, b: tf.nn.leaky_relu(a, 0.1), lambda a, b: tf.nn.leaky_relu(a, 0.2)),
        (lambda a, b: tf.split(a, 2)[0], lambda a, b: tf.split(a, 2)[1]),
        (lambda a, b: a * normal(100, 4), lambda a, b: a * normal(100, 4, seed=1)),
        (lambda a, b: with_gradient(2.0)(a), lambda a, b: with_gradient(3.0)(a)),
    ],
    ids=["operands", "results", "sign", "attribute", "port", "weights", "gradient"],
)
def test_any_real_difference_keeps_them_apart(first, second):
    assert not testing.check(MERGE, both(first, second), (X,), gradients=True).report.changed


def test_loops_that_can_be_differentiated_keep_their_own_functions():
    def fn(x):
        for _ in range(2):
            (x,) = tf.while_loop(lambda h: True, lambda h: [h * h], [x], maximum_iterations=2)
        return x

    assert not testing.check(MERGE, fn, (X,)).report.changed


def test_declines_functions_with_their_own_random_state():
    def fn(a, b):
        return a + 0 * tf.random.uniform([4], seed=1)

    testing.assert_declines(MERGE, both(fn, fn), (X,), reason="stateful ops of its own")


def test_frozen_keras_export_stores_its_weights_once(tmp_path):
    model = keras.Sequential([keras.Input((100,), name="x"), keras.layers.Dense(200)])
    model.export(tmp_path / "in", verbose=False)
    passes = ["keep-signatures,inline,freeze,sink-constants,prune", *MERGE]
    transform_saved_model(tmp_path / "in", tmp_path / "out", passes)

    assert saved_ops(tmp_path / "out")["MatMul"] == 1
    assert (tmp_path / "out/saved_model.pb").stat().st_size < 1.2 * 4 * model.count_params()
    x = normal(2, 100)
    assert_same(*(serve_with_objects(tmp_path / name, {"x": x}) for name in ("out", "in")))
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "out"))
    interpreter = tf.lite.Interpreter(model_content=converter.convert())
    for name in ("serve", "serving_default"):
        (y,) = interpreter.get_signature_runner(name)(x=x).values()
        np.testing.assert_allclose(y, model(x), atol=1e-5)
