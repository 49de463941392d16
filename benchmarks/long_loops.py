"""What ten times the steps cost, in loops whose maths is linear, as saved and after ``convert``.

python benchmarks/long_loops.py
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from _timing import medians
from recurrent import FILES

import tfx_passes

WIDTH, STEPS = 256, (200, 2000)


def only_written(x: tf.Tensor) -> tf.Tensor:
    return tf.scan(lambda h, row: tf.tanh(h + row), x)


def read_while_written(x: tf.Tensor) -> tf.Tensor:
    count = tf.shape(x)[0]
    rows = tf.TensorArray(tf.float32, count, element_shape=[WIDTH]).write(0, x[0]).write(1, x[1])
    for i in tf.range(2, count):
        rows = rows.write(i, tf.tanh(rows.read(i - 1) - 0.5 * rows.read(i - 2) + x[i]))
    return rows.stack()


def ragged(x: tf.Tensor) -> tf.Tensor:
    rows = tf.TensorArray(tf.float32, tf.shape(x)[0], infer_shape=False, element_shape=[None])
    for i in tf.range(tf.shape(x)[0]):
        rows = rows.write(i, x[i][: WIDTH - i % 3])
    return rows.concat()


def cache_with_a_window(x: tf.Tensor) -> tf.Tensor:
    x, keys = tf.reshape(x, [-1, 1, 4, 1, WIDTH // 4]), tf.zeros([1, 4, 0, WIDTH // 4])
    shape = tf.TensorShape([1, 4, None, WIDTH // 4])
    for i in tf.range(tf.shape(x)[0]):
        tf.autograph.experimental.set_loop_options(shape_invariants=[(keys, shape)])
        recent = tf.reduce_sum(keys[:, :, -8:], 2, keepdims=True)
        keys = tf.concat([keys, tf.tanh(x[i] + 0.1 * recent)], 2)
    return keys


def measure(program: Callable[[tf.Tensor], tf.Tensor], folder: Path) -> None:
    function = tf.function(program, input_signature=[tf.TensorSpec([None, WIDTH], name="x")])
    feeds = [{"x": np.random.default_rng(0).random([n, WIDTH], np.float32)} for n in STEPS]
    runs = {"TensorFlow": [functools.partial(function, **feed) for feed in feeds]}
    for suffix, (opened, _) in FILES.items():
        tfx_passes.convert(function, file := folder / f"model{suffix}", inputs=feeds[:1])
        runs[suffix] = [opened(file.read_bytes(), feed) for feed in feeds]
    times = {name: medians(pair, 21) for name, pair in runs.items()}
    cells = (f"{name} {b * 1e3:.1f} ms, {b / a:.1f}x" for name, (a, b) in times.items())
    print(f"{program.__name__}:", "; ".join(cells), flush=True)


if __name__ == "__main__":
    for each in (only_written, read_while_written, ragged, cache_with_a_window):
        with tempfile.TemporaryDirectory() as scratch:
            measure(each, Path(scratch))
