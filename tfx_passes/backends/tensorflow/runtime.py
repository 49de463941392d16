"""Running a SavedModel in TensorFlow."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes._tf_private import CancellationManager, CancellationManagerContext
from tfx_passes.backends.runtime import Arrays, Run, Runtime, tags_of
from tfx_passes.formats.disk.locating import for_tensorflow


def load(path: Path) -> Any:
    return tf.saved_model.load(str(for_tensorflow(path)), tags=tags_of(path))


def _to_arrays(outputs: dict[str, Any]) -> Arrays:
    """A sparse or ragged output counts as one for each of its components."""
    arrays = {}
    for name, output in outputs.items():
        parts = [] if output is None else tf.nest.flatten(output, expand_composites=True)
        for index, part in enumerate(parts):
            dtype = object if part.dtype == tf.string else None
            arrays[name if part is output else f"{name}/{index}"] = np.array(part.numpy(), dtype)
    return arrays


@dataclass(frozen=True)
class TensorFlowRun:
    function: Callable[..., Any]
    model: Any  # A signature holds its variables and tables only weakly.

    def __call__(self, feed: Arrays) -> Arrays:
        tensors = {
            name: tf.constant(array, tf.string if array.dtype == object else None)
            for name, array in ((name, np.asarray(value)) for name, value in feed.items())
        }
        return _to_arrays(self.function(**tensors))


@contextlib.contextmanager
def cancelled_after(seconds: float) -> Iterator[None]:
    """A function that is still running then raises ``tf.errors.CancelledError``."""
    manager = CancellationManager()
    timer = threading.Timer(seconds, manager.start_cancel)
    timer.start()
    try:
        with CancellationManagerContext(manager):
            yield
    finally:
        timer.cancel()


def _open(path: Path, signatures: Sequence[str]) -> list[Run]:
    model = load(path)
    return [TensorFlowRun(model.signatures[name], model) for name in signatures]


TENSORFLOW = Runtime("tf", "TensorFlow", _open)
