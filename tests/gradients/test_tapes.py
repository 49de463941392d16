"""Passes that precede gradients, under a hook."""

import importlib

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.support import normal
from tfx_passes import hooks

SAFE = ["safe-select-gradients"]
TRAPS = {
    "log": lambda h: tf.where(h > 0, tf.math.log(h), h),
    "division": lambda h: tf.where(h > 0, 1 / h, h) / 100,
    "pow": lambda h: tf.where(h > 0, h**0.5, h),
}
X, Y = normal(16, 3), normal(16, 1)


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    pytest.importorskip(request.param)
    return importlib.import_module(request.param)


def network(keras, trap, **options):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(4, "relu"), keras.layers.Lambda(trap), keras.layers.Dropout(0.1)]
    model = keras.Sequential([keras.Input([3]), *layers, keras.layers.Dense(1)])
    model.compile("adam", "mse", **options)
    return model


@pytest.mark.parametrize("trap", TRAPS)
def test_fit_reaches_a_finite_loss(keras, trap):
    def last_loss():
        history = network(keras, TRAPS[trap]).fit(X, Y, batch_size=8, epochs=2, verbose=0)
        return history.history["loss"][-1]

    assert np.isnan(last_loss())
    with hooks.rewriting(SAFE):
        assert np.isfinite(last_loss())


@pytest.mark.parametrize("options", [{"steps_per_execution": 2}, {"jit_compile": True}])
def test_other_ways_to_train(keras, options):
    with hooks.rewriting(SAFE):
        model = network(keras, TRAPS["log"], **options)
        assert np.isfinite(model.fit(X, Y, batch_size=4, verbose=0).history["loss"])
        model = network(keras, TRAPS["log"])
        assert np.isfinite([model.train_on_batch(X, Y) for _ in range(2)]).all()


@pytest.mark.parametrize(
    "name, change", [("fuse-lstm", "fused"), ("checkpoint-loops", "loops checkpointed")]
)
def test_loops_are_rewritten_before_their_gradient(name, change):
    import keras

    def weights():
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Embedding(9, 3), keras.layers.LSTM(4), keras.layers.Dense(1)]
        model = keras.Sequential([keras.Input([6], dtype="int32"), *layers])
        model.compile(keras.optimizers.SGD(0.5), "mse")
        for _ in range(2):
            model.train_on_batch(np.arange(96).reshape(16, 6) % 7, Y)
        return np.concatenate([w.ravel() for w in model.get_weights()])

    reports = []
    with hooks.rewriting([name], on_report=reports.append):
        found = weights()
    assert change in "".join(map(str, reports))
    np.testing.assert_allclose(found, weights(), atol=1e-5)


def test_a_custom_loop_gets_what_its_tapes_recorded():
    w, unused = tf.Variable([0.0, 2.0]), tf.Variable(1.0)

    def step(x):
        before = tf.reduce_sum(w * w)  # No tape sees this.
        with tf.GradientTape() as first:
            first.watch(x)
            with first.stop_recording():
                scale = 3 * x
            y = tf.where(w > 0, tf.sqrt(w), w) * before + scale * x
        slopes = first.gradient(y, {"w": w, "x": x, "unused": unused}, tf.constant([1.0, 2.0]))
        w.assign_add([0.0, 2.0])
        with tf.GradientTape() as second:
            z = tf.math.cumprod(w)
        return slopes, second.gradient(z, w), y

    with hooks.rewriting([*SAFE, "attach-gradients"]):
        slopes, later, y = tf.function(step)(tf.constant([1.0, 1.0]))
    assert slopes["unused"] is None
    np.testing.assert_allclose(y, [3, 4 * 2**0.5 + 3])
    np.testing.assert_allclose(
        [slopes["w"], slopes["x"], later], [[4, 2**1.5], [3, 6], [5, 0]], 1e-6
    )


def test_two_tapes_and_nested_tapes():
    def step(x):
        with tf.GradientTape() as a, tf.GradientTape() as b:
            a.watch(x), b.watch(x)
            y = tf.where(x > 0, tf.math.log(x), x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                cube = x**3
            penalty, double = inner.gradient(cube, x), 2 * y
        return a.gradient(y, x), b.gradient([double, penalty], x)

    with hooks.rewriting(SAFE):
        found = tf.function(step)(tf.constant([0.0, 2.0]))
    np.testing.assert_allclose(found, [[1, 0.5], [2, 13]])


def test_a_named_pass_that_changes_nothing_says_so_once():
    with (
        pytest.warns(UserWarning, match="safe-select-gradients changed nothing: no tf.function"),
        hooks.rewriting(SAFE),
    ):
        tf.sin(1.0)
    function = tfx_passes.rewrite(lambda x: tf.sin(x), SAFE)
    with pytest.warns(UserWarning, match="found nothing that it applies to") as caught:
        function(tf.ones(1)), function(tf.ones(2))
    assert sum("changed nothing" in str(each.message) for each in caught) == 1
