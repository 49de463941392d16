"""Running a SavedModel under ``jit_compile=True``."""

from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from tfx_passes.backends.runtime import Run, Runtime
from tfx_passes.backends.tensorflow.runtime import TensorFlowRun, load


def _open(path: Path, signatures: Sequence[str]) -> list[Run]:
    model = load(path)
    compiled = [tf.function(model.signatures[name], jit_compile=True) for name in signatures]
    return [TensorFlowRun(function, model) for function in compiled]


COMPILED = Runtime("xla", "XLA", _open)
