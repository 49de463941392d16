"""One folder for each consumer: its pipeline, what it computes rightly, and how to run it."""

from tfx_passes.backends.backend import Backend
from tfx_passes.backends.onnx import ONNX
from tfx_passes.backends.onnx.file import ONNX_FILE
from tfx_passes.backends.tensorflow.faster import TF
from tfx_passes.backends.tensorflow.frozen import FROZEN
from tfx_passes.backends.tflite import TFLITE
from tfx_passes.backends.tflite.file import TFLITE_FILE
from tfx_passes.backends.xla import XLA
from tfx_passes.errors import UsageError, suggestion

DEFAULT_BACKEND = TF.name
BACKENDS = {backend.name: backend for backend in (TF, FROZEN, TFLITE, ONNX, XLA)}
# Those of `convert`, by the ending of the file.
FILE_BACKENDS = {f".{backend.name}": backend for backend in (TFLITE_FILE, ONNX_FILE)}


def find_backend(name: str) -> Backend:
    if name not in BACKENDS:
        raise UsageError(f"unknown target {name!r}. {suggestion(str(name), BACKENDS)}")
    return BACKENDS[name]


__all__ = ["BACKENDS", "DEFAULT_BACKEND", "FILE_BACKENDS", "Backend", "find_backend"]
