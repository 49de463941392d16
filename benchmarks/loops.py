"""Models with a loop of 200 steps: as saved, after target tf, and as saved under XLA.

python benchmarks/loops.py [MODEL ...]
"""

import functools
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from _timing import medians

import tfx_passes

layers, STEPS = keras.layers, 200


def recurrent(layer: Callable[[], layers.Layer], batch: int = 1) -> tuple:
    model = keras.Sequential([keras.Input([None, 64]), layer()])
    return model, model, [batch, STEPS, 64]


def functional(fn: Callable[[tf.Tensor, tf.Variable], tf.Tensor]) -> tuple:
    weights = tf.Variable(tf.random.normal([32, 32], 0, 0.1))
    return weights, lambda x: fn(x[0], weights), [1, STEPS, 32]


def branching(x: tf.Tensor, w: tf.Variable) -> tf.Tensor:
    def step(h: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
        return tf.cond(row[0] > 0, lambda: tf.tanh(h + row), lambda: 0.5 * h)

    return tf.scan(step, x @ w)


MODELS = {
    "lstm": lambda: recurrent(lambda: layers.LSTM(128, return_sequences=True)),
    "lstm, last step": lambda: recurrent(lambda: layers.LSTM(128)),
    "lstm, batch 32": lambda: recurrent(lambda: layers.LSTM(128, return_sequences=True), 32),
    "gru": lambda: recurrent(lambda: layers.GRU(128, return_sequences=True)),
    "gru, batch 32": lambda: recurrent(lambda: layers.GRU(128, return_sequences=True), 32),
    "simple rnn": lambda: recurrent(lambda: layers.SimpleRNN(128, return_sequences=True)),
    "map_fn": lambda: functional(lambda x, w: tf.map_fn(lambda row: tf.tanh(row[None] @ w), x)),
    "scan with a branch": lambda: functional(branching),
}


def measure(name: str, folder: Path) -> float:
    root = tf.Module()
    root.state, fn, shape = MODELS[name]()
    spec = tf.TensorSpec([None, None, shape[-1]], name="x")
    tf.saved_model.save(
        root, folder / "in", tf.function(lambda x: fn(x)).get_concrete_function(spec)
    )
    tfx_passes.transform_saved_model(folder / "in", folder / "out")
    tfx_passes.transform_saved_model(folder / "in", folder / "fused", "fuse-lstm", "tf")
    models = [tf.saved_model.load(str(folder / side)) for side in ("in", "out", "fused")]
    functions = [model.signatures["serving_default"] for model in models]
    functions.append(tf.function(functions[0], jit_compile=True))
    runs = [functools.partial(f, x=tf.random.stateless_normal(shape, [0, 0])) for f in functions]
    for run in runs[1:3]:
        np.testing.assert_allclose(run()["output_0"], runs[0]()["output_0"], atol=1e-4)
    before, after, fused, compiled = medians(runs, 100)
    print(
        f"{name}: {before * 1e3:.2f} ms, {before / after:.2f}x faster after target tf, "
        f"{before / fused:.2f}x with fuse-lstm too, {before / compiled:.2f}x under XLA"
    )
    return before / after


def in_fit(kind: type[layers.Layer]) -> None:
    """The step that ``fit`` runs, without its start and end."""
    x, runs = np.random.default_rng(0).standard_normal([4, STEPS, 64], np.float32), []
    for settings in ({"passes": []}, {"target": "tf"}, {"passes": "fuse-lstm", "target": "tf"}):
        model = keras.Sequential([keras.Input([STEPS, 64]), kind(128), layers.Dense(1)])
        model.compile("sgd", "mse")
        runs.append(functools.partial(model.train_on_batch, x, x[:, 0, :1]))
        with tfx_passes.hooks.rewriting(**settings):
            runs[-1]()
    before, after, fused = medians(runs, 50)
    print(
        f"{kind.__name__} in fit, batch 4: {before * 1e3:.1f} ms a step, {before / after:.2f}x "
        f"faster under target tf, {before / fused:.2f}x with fuse-lstm too"
    )


if __name__ == "__main__":
    ratios = []
    for chosen in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            ratios.append(measure(chosen, Path(scratch)))
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x")
    for each in () if sys.argv[1:] else (layers.LSTM, layers.GRU):
        in_fit(each)
