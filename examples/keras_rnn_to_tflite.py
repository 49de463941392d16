"""A Keras LSTM that TFLite's converter refuses, transformed and then run in LiteRT.

Needs the ``tflite`` extra. The same from a shell:

    tfx-passes transform lstm/ out/ --target=tflite --check
"""

import contextlib
import os
import sys
import tempfile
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


def convert(folder: Path) -> bytes:
    """The stock converter, with builtin ops only."""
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
        original, transformed = Path(scratch, "lstm"), Path(scratch, "out")
        model.export(str(original), verbose=False)

        print("1. The stock converter, on a Keras LSTM with a dynamic batch size and length")
        try:
            convert(original)
            print("   converted it")
        except Exception as error:  # noqa: BLE001 (its exception class is private)
            reason = str(error).partition("error: ")[2].splitlines()[0]
            print(f"   refused: {reason.rpartition('): ')[2]}")

        print("\n2. tfx_passes.transform_saved_model(original, transformed, target='tflite')")
        report = tfx_passes.transform_saved_model(original, transformed, target="tflite")
        for entry in report.passes:
            if entry.name in ("freeze", "lower-tensor-lists"):
                changes = ", ".join(f"{count} {what}" for what, count in entry.changes.items())
                print(f"   {entry.name}: {changes}")
        print(f"   {report.nodes_before} nodes before, {report.nodes_after} after")

        print("\n3. The stock converter, on the result")
        flatbuffer = convert(transformed)
        print(f"   converted it to {len(flatbuffer):,} bytes of builtin ops")

    print("\n4. LiteRT against Keras")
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
