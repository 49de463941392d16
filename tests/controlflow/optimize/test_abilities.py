"""Whatever could be done with a model before target ``tf`` can be done with it afterwards.

`python -m tests.controlflow.optimize.test_abilities FIRST LAST` tries random programs.
"""

import random
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.controlflow.optimize.programs import State, program
from tests.support import f32, i32, normal, save, slow


def slope(fn, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.reduce_sum(tf.sin(fn(x)))
    return tape.gradient(y, x, unconnected_gradients="zero")


def forward(fn, x):
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
        y = fn(x)
    return accumulator.jvp(y, unconnected_gradients="zero")


def jacobian(fn, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = fn(x)
    return tape.jacobian(y, x, unconnected_gradients="zero")


def traced(use, **options):
    return lambda fn, x: tf.function(lambda x: use(fn, x), autograph=False, **options)(x)


USES = {
    "a tape": slope,
    "a tape in a function": traced(slope),
    "second order": traced(lambda fn, x: slope(lambda x: slope(fn, x), x)),
    "forward mode": forward,
    "a Jacobian": jacobian,
    "XLA": traced(lambda fn, x: fn(x), jit_compile=True),
}


def stored_before_and_after(folder, serve, tracked, fixed, **specs):
    """Each as a function of ``x``, with the other inputs ``fixed``."""
    source, output = save(folder / "in", serve, tracked, **specs), folder / "out"
    tfx_passes.transform_saved_model(source, output)
    models = [tf.saved_model.load(path) for path in (source, output)]
    return [lambda x, m=m: m.signatures["serving_default"](x=x, **fixed)["y"] for m in models]


@pytest.mark.parametrize("use", ["a tape", "XLA"])
def test_a_stored_lstm(use, tmp_path):
    layer = keras.layers.LSTM(4)
    layer.build((1, 10, 3))
    variables = [variable.value for variable in layer.variables]
    before, after = stored_before_and_after(
        tmp_path, lambda x: {"y": layer(x)}, variables, {}, x=f32(1, 10, 3)
    )
    x = tf.constant(normal(1, 10, 3))
    np.testing.assert_allclose(USES[use](after, x), USES[use](before, x), 1e-3, 1e-5)


@pytest.mark.parametrize("use", ["forward mode", *slow(["second order"])])
def test_a_traced_lstm(use):
    layer = keras.layers.LSTM(4)
    layer.build((1, 10, 3))
    after = tfx_passes.rewrite(lambda x: layer(x), target="tf")
    x = tf.constant(normal(1, 10, 3))
    np.testing.assert_allclose(USES[use](after, x), USES[use](layer, x), 1e-3, 1e-5)


@pytest.mark.parametrize("use", ["second order", "XLA", *slow(["a Jacobian"])])
def test_a_stored_loop_without_lists(use, tmp_path):
    def serve(x):
        def step(t, h):
            return t + 1, tf.tanh(h + tf.sin(x[t][None] @ normal(3, 3)))

        return {"y": tf.while_loop(lambda t, _: t < tf.shape(x)[0], step, (0, tf.ones([1, 3])))[1]}

    before, after = stored_before_and_after(tmp_path, serve, [], {}, x=f32(None, 3))
    x = tf.constant(normal(9, 3))
    np.testing.assert_allclose(USES[use](after, x), USES[use](before, x), 1e-3, 1e-5)


def losses_of(seed):
    rng, state = random.Random(seed), State()
    run = program(rng, state, 1)
    rows, fixed = rng.choice([None, 9]), {"h": tf.constant(normal(3)), "n": tf.constant(10)}
    with tempfile.TemporaryDirectory() as folder:
        serve = tf.autograph.experimental.do_not_convert(lambda h, x, n: {"y": run(h, -h, x, n)})
        specs = {"h": f32(3), "x": f32(rows, 3), "n": i32()}
        before, after = stored_before_and_after(Path(folder), serve, [state], fixed, **specs)
    x = tf.constant(normal(9, 3))
    for name, use in USES.items():
        try:
            expected = use(before, x)
        except Exception:  # noqa: BLE001 - TensorFlow cannot do this with the original either.
            continue
        try:
            np.testing.assert_allclose(use(after, x), expected, 2e-3, 2e-4)
        except Exception as error:  # noqa: BLE001
            yield f"{name}: {type(error).__name__}: {' '.join(str(error).split())[-300:]}"


if __name__ == "__main__":
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        print(number, *losses_of(number), sep="\n  ", flush=True)
