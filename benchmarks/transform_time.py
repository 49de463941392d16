"""Target ``tf`` on a tf-keras LSTM encoder and decoder, beside ``tf.saved_model.load``.

    pip install tf-keras
    python benchmarks/transform_time.py

Times are CPU time after the imports. Each is the least of three runs, in processes of their own.
"""

import multiprocessing
import tempfile
from pathlib import Path

import tensorflow as tf
import tf_keras
from load_save import cpu_time

from tfx_passes import transform_saved_model


def encoder_and_decoder() -> tf_keras.Model:
    layers = tf_keras.layers
    source, target = (layers.Input([None], dtype=tf.int32) for _ in range(2))
    _, *state = layers.LSTM(64, return_state=True)(layers.Embedding(100, 32)(source))
    steps = layers.LSTM(64, return_sequences=True)(layers.Embedding(100, 32)(target), state)
    return tf_keras.Model([source, target], layers.Dense(100)(steps))


def load(source: Path, _: Path) -> float:
    return cpu_time(lambda: tf.saved_model.load(source), 1)


def transform(source: Path, output: Path) -> float:
    return cpu_time(lambda: transform_saved_model(source, output), 1)


def main() -> None:
    processes = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, processes.Pool(1, maxtasksperchild=1) as pool:
        source = Path(scratch, "model")
        encoder_and_decoder().save(source)
        theirs, ours = (
            min(pool.apply(work, (source, Path(scratch, str(run)))) for run in range(3))
            for work in (load, transform)
        )
    print(f"load {theirs:.2f} s, target tf {ours:.2f} s: {ours / theirs:.2f} times as long")


if __name__ == "__main__":
    main()
