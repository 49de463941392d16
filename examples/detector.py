"""A detector as one checked .tflite file, from a photo's pixels to boxes with names.

    pip install '.[tflite]'
    python examples/detector.py

It first learns to find squares and discs, so nothing is downloaded.
"""

import os
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfx_passes

NAMES = ["square", "disc"]
SIDE, CELLS = 32, 4  # The network sees 32 x 32 pixels, and answers for a grid of 4 x 4 cells.


def picture(height, width, shapes):
    """Each shape has a kind, a centre and a radius, as fractions of the picture."""
    rows, columns = np.mgrid[:height, :width] + 0.5
    image = np.zeros([height, width, 3], np.uint8)
    for kind, y, x, radius in shapes:
        gaps = np.stack([rows / height - y, columns / width - x])
        image[np.linalg.norm(gaps, 2 if kind else np.inf, 0) < radius] = 255
    return image


def trained_network():
    """For each cell it gives a score for each kind, and the centre and radius of the shape."""
    rng = np.random.default_rng(0)
    images, targets = [], np.zeros([2000, CELLS, CELLS, 5], np.float32)
    for target in targets:
        shapes = [
            (rng.integers(2), *rng.uniform(0.15, 0.85, 2), rng.uniform(0.12, 0.2)) for _ in range(2)
        ]
        if max(abs(np.subtract(*shapes)[1:3])) < 0.4:  # They would touch.
            shapes.pop()
        images.append(picture(SIDE, SIDE, shapes) / 255)
        for kind, y, x, radius in shapes:
            (row, down), (column, right) = divmod(y * CELLS, 1), divmod(x * CELLS, 1)
            target[int(row), int(column)] = [1 - kind, kind, down, right, radius]

    def loss(target, guess):
        kinds = tf.nn.sigmoid_cross_entropy_with_logits(target[..., :2], guess[..., :2])
        has_shape = tf.reduce_sum(target[..., :2], -1)
        errors = tf.reduce_sum(tf.abs(target - guess)[..., 2:] * [1, 1, CELLS], -1)
        return tf.reduce_sum(kinds, -1) + has_shape * errors

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(n, 4, 2, "same", activation="relu") for n in (8, 16, 32)]
    network = keras.Sequential([*layers, keras.layers.Conv2D(5, 3, padding="same")])
    network.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-2, 1260)), loss)
    network.fit(np.float32(images), targets, epochs=20, verbose=0)
    return network


def main() -> None:
    network = trained_network()

    @tf.function(input_signature=[tf.TensorSpec([None, None, 3], tf.uint8)])
    def detect(photo):
        small = tf.image.resize(photo[None], [SIDE, SIDE]) / 255
        logits, offsets, radii = tf.split(tf.reshape(network(small), [1, -1, 5]), [2, 2, 1], -1)
        centres = (offsets + list(np.ndindex(CELLS, CELLS))) / CELLS
        boxes = tf.concat([centres - radii, centres + radii], -1)[:, :, None]
        boxes, scores, kinds, count = tf.image.combined_non_max_suppression(
            boxes, tf.sigmoid(logits), 5, 5, iou_threshold=0.3, score_threshold=0.4
        )
        size, found = tf.cast(tf.shape(photo)[:2], tf.float32), count[0]
        return {
            "boxes": boxes[0, :found] * tf.tile(size, [2]),
            "scores": scores[0, :found],
            "names": tf.gather(NAMES, tf.cast(kinds[0, :found], tf.int32)),
        }

    photo = picture(240, 320, [(0, 0.3, 0.2, 0.15), (1, 0.7, 0.65, 0.18)])
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "detector.tflite")
        print(tfx_passes.convert(detect, file, inputs=[{"photo": photo}]))
        # From here on, neither TensorFlow nor tfx-passes is needed.
        found = Interpreter(str(file)).get_signature_runner()(photo=photo)

    print()
    for name, score, box in zip(found["names"], found["scores"], found["boxes"], strict=True):
        print(
            f"{name.decode()} ({score:.2f}): top, left, bottom, right = {box.round().astype(int)}"
        )


if __name__ == "__main__":
    main()
