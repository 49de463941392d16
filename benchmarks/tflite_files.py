"""Reads the ``.tflite`` files of three wheels back, and compares each with LiteRT.

    python benchmarks/tflite_files.py [FILE ...]

Without arguments it downloads the wheels. Linux only.
"""

import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np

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


def drawn(rng: np.random.Generator, spec) -> np.ndarray:
    shape = [size or 1 for size in spec.shape]
    if spec.dtype.is_floating:
        return rng.random(shape, np.float32)
    return rng.integers(spec.dtype.min, spec.dtype.max, shape, spec.dtype.as_numpy_dtype, True)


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
    rng, worst = np.random.default_rng(0), 0.0
    for _ in range(300 if is_quantized else 3):  # The quantized ones have state.
        feed = {name: drawn(rng, spec) for name, spec in specs.items()}
        got = ours(feed)
        for name, want in theirs(feed).items():
            error = np.abs(np.float64(want) - got[name]).max()
            worst = max(worst, error if is_quantized else error / max(np.abs(want).max(), 1))
    unit = "steps" if is_quantized else "of the largest output"
    return f"read in {seconds:.1f} s; off by at most {worst:.2g} {unit}"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for file in list(map(Path, sys.argv[1:])) or downloaded(Path(scratch)):
            print(f"{file.name}: {compare(file, Path(scratch, 'read', file.stem))}", flush=True)


if __name__ == "__main__":
    main()
