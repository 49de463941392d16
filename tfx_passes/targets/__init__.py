"""Named pipelines, each with what its consumer rejects."""

from tfx_passes.errors import UsageError, suggestion
from tfx_passes.targets.frozen import FROZEN
from tfx_passes.targets.onnx import ONNX
from tfx_passes.targets.target import Target
from tfx_passes.targets.tensorflow import TF
from tfx_passes.targets.tflite import TFLITE
from tfx_passes.targets.xla import XLA

DEFAULT_TARGET = TF.name
TARGETS = {target.name: target for target in (TF, FROZEN, TFLITE, ONNX, XLA)}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise UsageError(f"unknown target {name!r}. {suggestion(str(name), TARGETS)}")
    return TARGETS[name]


__all__ = ["DEFAULT_TARGET", "TARGETS", "Target", "find_target"]
