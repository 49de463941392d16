"""``fit`` with ``steps_per_execution`` under a hook, with no marks."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import normal
from tfx_passes import hooks, testing

EXACT = "exact prefetch=true"
USERS, STEPS, BATCH = 30, 11, 2
LABELS = normal(STEPS * BATCH - 1, 1)  # The last batch is short, and so is the last execution.
APART = np.arange(len(LABELS), dtype=np.int32)[:, None]
COLLIDING = np.random.default_rng(0).integers(0, 9, APART.shape).astype(np.int32)


def recommender(optimizer, **options):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    stack = layers.Embedding(USERS, 4), layers.Flatten(), layers.Dense(3, "tanh"), layers.Dense(1)
    model = keras.Sequential([keras.Input([1], dtype="int32"), *stack])
    model.compile(optimizer(0.1), "mse", steps_per_execution=4, **options)
    return model


def fit(model, ids, mode=None):
    """The loss and the weights, and what the pass said of the loop."""
    reports = []
    passes = [f"pipeline-loops{{mode={mode}}}"] if mode else []
    with hooks.rewriting(passes, on_report=reports.append):
        history = model.fit(ids, LABELS, BATCH, shuffle=False, verbose=0).history
    assert model.optimizer.iterations == STEPS
    return [history["loss"], *model.get_weights()], "".join(map(str, reports))


def test_exact_mode_gives_the_same_bits():
    got, report = fit(recommender(keras.optimizers.SGD), COLLIDING, EXACT)
    np.testing.assert_equal(got, fit(recommender(keras.optimizers.SGD), COLLIDING)[0])
    assert "loops pipelined" in report and "waits for it" in report


def test_exact_mode_asks_before_it_fetches_ahead():
    with pytest.warns(UserWarning, match="prefetch=true"):
        fit(recommender(keras.optimizers.SGD), APART, "exact")


def test_exact_mode_declines_an_optimizer_that_moves_every_row():
    with pytest.warns(UserWarning, match="moves the whole table"):
        fit(recommender(keras.optimizers.Adam), APART, EXACT)


@pytest.mark.parametrize("optimizer", [keras.optimizers.SGD, keras.optimizers.Adam])
def test_stale_mode_differs_only_where_a_row_is_looked_up_again(optimizer):
    got, report = fit(recommender(optimizer), APART, "stale")
    assert "misses what" in report
    for actual, wanted in zip(got, fit(recommender(optimizer), APART)[0], strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-5, 1e-6)


def test_stale_mode_changes_the_numbers_if_rows_collide():
    stale, plain = (
        fit(recommender(keras.optimizers.SGD), COLLIDING, m)[0] for m in ("stale", None)
    )
    assert np.abs(stale[1] - plain[1]).max() > 1e-4


def test_a_compiled_step_is_declined():
    with (
        pytest.warns(UserWarning, match="without jit_compile"),
        hooks.rewriting(["pipeline-loops"]),
    ):
        recommender(keras.optimizers.SGD, jit_compile=True).fit(APART, LABELS, BATCH, verbose=0)


def test_a_branch_that_may_not_be_taken_stays():
    table = tf.Variable(normal(5, 2))

    def train(n):
        def step(i):
            table.scatter_sub(tf.IndexedSlices(tf.gather(table, [i]) @ tf.eye(2), [i]))
            return i + 1

        tf.while_loop(
            lambda i: i < n, lambda i: [tf.cond(i < 2, lambda: step(i), lambda: i + 1)], [0]
        )

    testing.assert_declines("pipeline-loops", train, (4,), reason="outside any branch")
