"""Lowered tensor lists beside what the stock converters make of the same model.

    python benchmarks/lists.py [long] [tflite] [onnx] [xla]

`long` is a loop that writes rows of 8x256, in LiteRT. The others are short loops and models
that the stock converter of that name already handles.
"""

import functools
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf

import tfx_passes
from tfx_passes.checking.consumers import open_model

SECONDS_PER_MODEL = 2.0
rng = np.random.default_rng(0)


def saved(function, shape, tracked=()):
    def save(path):
        root = tf.Module()
        root.tracked = list(tracked)
        signature = tf.function(lambda x: {"y": function(x)})
        concrete = signature.get_concrete_function(tf.TensorSpec(shape, name="x"))
        tf.saved_model.save(root, str(path), signatures=concrete)

    return save


def writing_rows(steps):
    def loop(h):
        rows = tf.TensorArray(tf.float32, steps, element_shape=h.shape)
        for i in tf.range(steps):
            h = 0.5 * h + 0.25
            rows = rows.write(i, h)
        return rows.stack()

    return saved(loop, (8, 256)), (8, 256)


def mapping(count, declared):
    weights = tf.Variable(rng.standard_normal((32, 32), np.float32))

    def rows(x):
        return tf.map_fn(lambda row: tf.tanh(row[None] @ weights)[0], x)

    return saved(rows, (declared, 32), [weights]), (count, 32)


def folding(count):
    return saved(lambda x: tf.foldl(lambda total, row: 0.5 * total + row, x), (None, 32)), (
        count,
        32,
    )


def recurrent(layer, steps, declared):
    model = keras.Sequential([keras.Input(batch_shape=declared), layer(64, return_sequences=True)])
    spec = tf.TensorSpec(declared, name="x")
    return lambda path: model.export(str(path), input_signature=[spec], verbose=False), (
        1,
        steps,
        32,
    )


def ordinary_models(consumer):
    yield "8 rows of 8x256", writing_rows(8)
    yield "map_fn, 4 rows, static", mapping(4, 4)
    yield "map_fn, 4 rows, dynamic", mapping(4, None)
    yield "map_fn, 200 rows, dynamic", mapping(200, None)
    yield "foldl, 200 rows, dynamic", folding(200)
    for steps in (5, 200):
        # TFLite's own lowering needs a static batch.
        declared = (1, steps, 32) if consumer == "tflite" else (None, None, 32)
        yield f"LSTM, {steps} steps", recurrent(keras.layers.LSTM, steps, declared)
        yield f"GRU, {steps} steps", recurrent(keras.layers.GRU, steps, declared)


def converted(consumer, save, shape):
    """A call of the stock converter's output and one of ours, seen to give the same values."""
    with tempfile.TemporaryDirectory() as scratch:
        stock, ours = Path(scratch, "stock"), Path(scratch, "ours")
        save(stock)
        tfx_passes.transform_saved_model(stock, ours, target=consumer)
        feed = {"x": rng.standard_normal(shape, np.float32)}
        calls = [functools.partial(open_model(consumer, path), feed) for path in (stock, ours)]
    (expected,), (actual,) = (call().values() for call in calls)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)
    return calls


def measure(calls):
    """The median milliseconds of each, called in turn."""
    times, deadline = [[] for _ in calls], time.perf_counter() + SECONDS_PER_MODEL
    while len(times[0]) < 5 or time.perf_counter() < deadline:
        for call, samples in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
    return [1000 * float(np.median(samples)) for samples in times]


def show(name, stock, ours):
    print(
        f"{name:38} stock {stock:9.3f} ms  ours {ours:8.3f} ms  ratio {ours / stock:.3f}",
        flush=True,
    )


def main(parts):
    if "long" in parts:
        calls = [converted("tflite", *writing_rows(steps)) for steps in (100, 1000)]
        (stock_short, ours_short), (stock_long, ours_long) = calls
        times = measure([stock_short, ours_short, stock_long, ours_long])
        short, long = times[:2], times[2:]
        show("tflite: 100 rows of 8x256", *short)
        show("tflite: 1,000 rows of 8x256", *long)
        print(f"1,000 rows: {long[0] / long[1]:.0f}x faster than stock")
        print(f"1,000 over 100: stock {long[0] / short[0]:.0f}x, ours {long[1] / short[1]:.0f}x")
    for consumer in (part for part in parts if part != "long"):
        for name, model in ordinary_models(consumer):
            show(f"{consumer}: {name}", *measure(converted(consumer, *model)))


if __name__ == "__main__":
    main(sys.argv[1:] or ["long", "tflite", "onnx", "xla"])
