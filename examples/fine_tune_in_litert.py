"""Teach a saved classifier new classes on the device, by training its head in LiteRT.

pip install '.[tflite]'
python examples/fine_tune_in_litert.py
"""

import os
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter

import tfx_passes

PASS = (
    "add-train-step{of=logits loss=cross-entropy optimizer=adam learning-rate=0.05 variables=head}"
)
rng = np.random.default_rng(0)


def stripes(count, periods):
    """Noisy images of stripes. The class says which of the periods they have."""
    labels = rng.integers(len(periods), size=count).astype(np.int32)
    phases = np.arange(16) / np.take(periods, labels)[:, None] + rng.random([count, 1])
    images = np.sin(2 * np.pi * phases)[:, None, :, None] + rng.normal(0, 0.3, [count, 16, 16, 1])
    return images.astype(np.float32), labels


def main() -> None:
    keras.utils.set_random_seed(0)
    image = keras.Input([16, 16, 1], name="image")
    features = keras.layers.GlobalAveragePooling2D()(
        keras.layers.Conv2D(16, 5, activation="relu")(image)
    )
    model = keras.Model(image, {"logits": keras.layers.Dense(3, name="head")(features)})
    model.compile(keras.optimizers.Adam(0.02), keras.losses.SparseCategoricalCrossentropy(True))
    images, labels = stripes(512, [3, 5, 12])
    model.fit(images, {"logits": labels}, epochs=3, verbose=0)

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "classifier.tflite")
        print(tfx_passes.convert(model, file, passes=[PASS]))
        # From here on, neither TensorFlow nor tfx-passes is needed.
        interpreter = Interpreter(model_content=file.read_bytes())
        with np.load(f"{file}.state.npz") as archive:
            state = dict(archive)  # The head's weights, and Adam's moments.
    classify, train = map(interpreter.get_signature_runner, ["serving_default", "train"])

    def accuracy():
        images, labels = stripes(200, [8, 2.5, 4])
        return np.mean(classify(image=images, **state)["logits"].argmax(1) == labels)

    print(f"\nOn the new classes, before: {accuracy():.0%} right")
    for _ in range(60):
        images, labels = stripes(16, [8, 2.5, 4])
        outputs = train(image=images, labels=labels, **state)
        state = {name: outputs[f"next_{name}"] for name in state}
    print(f"After 60 steps in LiteRT: {accuracy():.0%} right")


if __name__ == "__main__":
    main()
