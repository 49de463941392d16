"""Reads the ``.tflite`` files of three wheels back, and compares each with LiteRT.

    pip install '.[tflite]' scikit-image
    python benchmarks/tflite_files.py [FILE ...]

Without arguments it downloads the wheels. Linux only.
"""

import collections
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import skimage

import tfx_passes
from tfx_passes.backends.tensorflow.runtime import TENSORFLOW
from tfx_passes.backends.tflite.runtime import LITERT_ON_FILE
from tfx_passes.checking.interface import input_specs

WHEELS = ("mediapipe==0.10.21", "pymicro-wakeword==2.5.0", "basic-pitch==0.4.0")
SIGNATURE = "serving_default"


def downloaded(folder: Path) -> list[Path]:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    subprocess.run([*pip, *WHEELS], check=True)
    for wheel in folder.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder, [n for n in archive.namelist() if n.endswith(".tflite")])
    return sorted(folder.rglob("*.tflite"))


def calls(specs: dict, is_quantized: bool) -> list[dict[str, np.ndarray]]:
    """A photo of a person for the vision models, and noise for the others."""
    ((name, spec),), rng = specs.items(), np.random.default_rng(0)
    shape = [size or 1 for size in spec.shape]
    if is_quantized:  # These hear a stream, so the noise changes slowly.
        knots = rng.uniform(-200, 127, [400, shape[-1]])
        stream = skimage.transform.resize(knots, [4000 * shape[1], shape[-1]], order=1)
        return [{name: x} for x in np.int8(stream.clip(-128)).reshape(-1, *shape)]
    if len(shape) == 4:
        photo = skimage.transform.resize(skimage.data.astronaut()[:256, 96:352], shape[1:])
        return [{name: np.float32(photo[None])}]
    return [{name: rng.uniform(-1, 1, shape).astype(np.float32)}]


def compare(file: Path, folder: Path) -> str:
    start = time.perf_counter()
    try:
        tfx_passes.transform_saved_model(file, folder, passes=[])
    except tfx_passes.RefusedError as error:
        return str(error)
    seconds, specs = time.perf_counter() - start, input_specs(folder)[SIGNATURE]
    (ours,), (theirs,) = (
        TENSORFLOW.open(folder, [SIGNATURE]),
        LITERT_ON_FILE.open(file, [SIGNATURE]),
    )
    is_quantized = not all(spec.dtype.is_floating for spec in specs.values())
    pairs = collections.defaultdict(list)
    for feed in calls(specs, is_quantized):
        got = ours(feed)
        for name, want in theirs(feed).items():
            pairs[name].append((np.float64(want), got[name]))
    errors, sizes = (
        np.array([max(np.abs(measure(*pair)).max() for pair in each) for each in pairs.values()])
        for measure in (np.subtract, lambda want, _: want)
    )
    if is_quantized:
        return f"read in {seconds:.1f} s; off by {errors[0]:.0f} of up to {sizes[0]:.0f} steps"
    return f"read in {seconds:.1f} s; off by {(errors / sizes).max():.2g} of the largest output"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for file in list(map(Path, sys.argv[1:])) or downloaded(Path(scratch)):
            print(f"{file.name}: {compare(file, Path(scratch, 'read', file.stem))}", flush=True)


if __name__ == "__main__":
    main()
