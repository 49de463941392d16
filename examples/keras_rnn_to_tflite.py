"""A Keras LSTM that TFLite's converter refuses, converted and then run in LiteRT.

Needs the ``tflite`` extra. The same from a shell:

    tfx-passes convert lstm/ lstm.tflite
"""

import contextlib
import os
import sys
import tempfile
import textwrap
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfx_passes

FEATURES = 4


def make_model() -> keras.Model:
    keras.utils.set_random_seed(0)
    x = keras.Input((None, FEATURES), name="x")  # Any batch size, any length.
    return keras.Model(x, keras.layers.Dense(3)(keras.layers.LSTM(16, return_sequences=True)(x)))


def stock_converter(folder: Path) -> bytes:
    """With builtin ops only."""
    with converter_silenced():
        return tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()


@contextlib.contextmanager
def converter_silenced():
    """Its C++ writes pages of diagnostics to standard error; the exception has them too."""
    saved = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def main() -> None:
    model = make_model()
    with tempfile.TemporaryDirectory() as scratch:
        original, file = Path(scratch, "lstm"), Path(scratch, "lstm.tflite")
        model.export(str(original), verbose=False)

        print("1. The stock converter, on a Keras LSTM with a dynamic batch size and length")
        try:
            stock_converter(original)
            print("   converted it")
        except Exception as error:  # noqa: BLE001 (its exception class is private)
            reason = str(error).partition("error: ")[2].splitlines()[0]
            print(f"   refused: {reason.rpartition('): ')[2]}")

        print("\n2. tfx_passes.convert(model, 'lstm.tflite')")
        with converter_silenced():
            report = tfx_passes.convert(model, file)
        print(textwrap.indent(str(report), "   "))
        flatbuffer = file.read_bytes()

    print("\n3. LiteRT against Keras")
    with converter_silenced():
        run = Interpreter(model_content=flatbuffer).get_signature_runner("serving_default")
    rng = np.random.default_rng(0)
    for batch, length in [(1, 1), (2, 7), (8, 30), (3, 200)]:
        x = rng.standard_normal((batch, length, FEATURES), np.float32)
        with converter_silenced():
            (y,) = run(x=x).values()
        error = np.abs(y - model(x).numpy()).max()
        print(f"   batch {batch}, length {length:3}: largest error {error:.1e}")
        if not error < 1e-4:
            sys.exit("LiteRT and Keras disagree")


if __name__ == "__main__":
    main()
