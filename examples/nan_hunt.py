"""A loss that turns into NaN in ``fit``: find the op at fault, and cure it.

python examples/nan_hunt.py
"""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf

import gradients
from tfx_passes import hooks


def compress(h):
    return tf.where(h > 0, tf.math.log(h), h)  # It looks safe, but its gradient is not.


def main() -> None:
    x = np.random.default_rng(0).uniform(-1, 1, [256, 4]).astype(np.float32)
    y = x.sum(1, keepdims=True)
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(16, "relu"), keras.layers.Lambda(compress, name="compress")]
    model = keras.Sequential([*layers, keras.layers.Dropout(0.1), keras.layers.Dense(1)])

    model.compile("adam", "mse")
    model.fit(x, y, epochs=5, verbose=0, callbacks=[gradients.FindNan()])

    # The callback has put the last good weights back. Compiling resets the optimizer.
    model.compile("adam", "mse")
    with hooks.rewriting(["safe-select-gradients"]):
        losses = model.fit(x, y, epochs=5, verbose=0).history["loss"]
    print(f"With safe selects, the loss goes from {losses[0]:.2f} to {losses[-1]:.2f}.")


if __name__ == "__main__":
    main()
