"""Target ``tf`` on a tf-keras LSTM encoder and decoder, beside ``tf.saved_model.load``.

    pip install tf-keras
    python benchmarks/transform_time.py

Times are CPU time, the least of three runs.
"""

import itertools
import tempfile
from pathlib import Path

import tensorflow as tf
import tf_keras
from load_save import cpu_time

import tfx_passes


def encoder_and_decoder() -> tf_keras.Model:
    layers = tf_keras.layers
    source, target = (layers.Input([None], dtype=tf.int32) for _ in range(2))
    _, *state = layers.LSTM(64, return_state=True)(layers.Embedding(100, 32)(source))
    steps = layers.LSTM(64, return_sequences=True)(layers.Embedding(100, 32)(target), state)
    return tf_keras.Model([source, target], layers.Dense(100)(steps))


def main() -> None:
    tf.get_logger().setLevel("ERROR")
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "model")
        encoder_and_decoder().save(source)
        outputs = (Path(scratch, str(number)) for number in itertools.count())
        load = cpu_time(lambda: tf.saved_model.load(source))
        ours = cpu_time(lambda: tfx_passes.transform_saved_model(source, next(outputs)))
    print(f"load {load:.2f} s, target tf {ours:.2f} s: {ours / load:.2f} times as long")


if __name__ == "__main__":
    main()
