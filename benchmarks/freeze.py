"""Freezing ResNet50 (random weights): tfx-passes beside TensorFlow's own route.

Each route runs in a process of its own. Imports are not timed; memory is shown both as the
process's peak and as its growth beyond the imports.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.update(KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1")

Job = Callable[[Path], object]


def build() -> Job:
    import keras

    def run(folder: Path) -> None:
        keras.utils.set_random_seed(0)
        keras.applications.ResNet50(weights=None).export(str(folder / "model"), verbose=False)

    return run


def ours() -> Job:
    from tfx_passes import transform_saved_model

    return lambda folder: transform_saved_model(folder / "model", folder / "ours", target="frozen")


def stock() -> Job:
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    def run(folder: Path) -> None:
        model = tf.saved_model.load(str(folder / "model"))
        frozen = convert_variables_to_constants_v2(model.signatures["serving_default"])
        tf.saved_model.save(tf.Module(), str(folder / "stock"), {"serving_default": frozen})

    return run


def compare() -> Job:
    import numpy as np
    import tensorflow as tf

    def run(folder: Path) -> None:
        image = np.random.default_rng(0).standard_normal((1, 224, 224, 3), np.float32)
        results = []
        for name in ("model", "ours"):
            model = tf.saved_model.load(str(folder / name))
            results += model.signatures["serving_default"](tf.constant(image)).values()
        np.testing.assert_allclose(*results, rtol=1e-4)

    return run


JOBS = {job.__name__: job for job in (build, ours, stock, compare)}


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def measure(name: str, folder: Path) -> dict[str, float]:
    job = JOBS[name]()
    start, floor = time.process_time(), peak_megabytes()
    job(folder)
    seconds, peak = time.process_time() - start, peak_megabytes()
    return {"CPU s": seconds, "peak MB": peak, "added MB": peak - floor}


def in_subprocess(name: str, folder: str) -> dict[str, float]:
    done = subprocess.run([sys.executable, __file__, name, folder], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        figures = {name: in_subprocess(name, folder) for name in JOBS}
    print(f"{'':10}{'tfx-passes':>12}{'stock':>12}{'better by':>11}")
    for what, mine in figures["ours"].items():
        theirs = figures["stock"][what]
        print(f"{what:10}{mine:12.1f}{theirs:12.1f}{theirs / mine:10.1f}x")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]))))
    else:
        main()
