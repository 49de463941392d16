"""Train a Keras model in onnxruntime, through its own training step, and match TensorFlow.

Needs the ``onnx`` extra. The weights and Adam's moments become inputs and outputs:

    tfx-passes transform step/ out/ --target=onnx
    python -m tf2onnx.convert --saved-model out/ --output step.onnx
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import numpy as np
import onnxruntime
import tensorflow as tf

import tfx_passes

STEPS = 200


class Trainer(tf.Module):
    def __init__(self) -> None:
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(16, "tanh", name="hidden"), keras.layers.Dense(1, name="head")]
        self.model = keras.Sequential([keras.Input([2]), *layers], name="net")
        self.optimizer = keras.optimizers.Adam(0.01)
        self.optimizer.build(self.model.trainable_variables)

    @tf.function(input_signature=[tf.TensorSpec([None, 2]), tf.TensorSpec([None, 1])])
    def step(self, x: tf.Tensor, y: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(self.model(x) - y))
        weights = self.model.trainable_variables
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return {"loss": loss}


def main() -> None:
    trainer = Trainer()
    with tempfile.TemporaryDirectory() as scratch:
        original, transformed, onnx = (Path(scratch, name) for name in ("step", "out", "step.onnx"))
        tf.saved_model.save(trainer, str(original), signatures=trainer.step)
        tfx_passes.transform_saved_model(original, transformed, target="onnx")
        convert = ["-m", "tf2onnx.convert", "--saved-model", transformed, "--output", onnx]
        subprocess.run([sys.executable, *convert], check=True, capture_output=True)
        session = onnxruntime.InferenceSession(onnx, providers=["CPUExecutionProvider"])
        with np.load(transformed / "assets.extra" / "initial_state.npz") as archive:
            state = dict(archive)
    print(f"The training step takes x, y and {len(state)} state inputs.\n")

    names = [output.name for output in session.get_outputs()]
    rng = np.random.default_rng(0)
    print("step  loss in onnxruntime  loss in TensorFlow")
    for step in range(1, STEPS + 1):
        x = rng.uniform(-1, 1, (32, 2)).astype(np.float32)
        y = np.sin(2 * x[:, :1]) * x[:, 1:]
        outputs = dict(zip(names, session.run(names, {"x": x, "y": y, **state}), strict=True))
        state = {name: outputs[f"next_{name}"] for name in state}
        loss = trainer.step(x, y)["loss"]
        if step == 1 or step % 50 == 0:
            print(f"{step:4}  {outputs['loss']:19.6f}  {loss:18.6f}")

    print()
    for weight in trainer.model.trainable_variables:
        name = weight.path.replace("/", "_")
        np.testing.assert_allclose(state[name], weight.numpy(), atol=1e-4, err_msg=name)
        print(f"{name}: within {np.abs(state[name] - weight.numpy()).max():.1e} of TensorFlow's")


if __name__ == "__main__":
    main()
