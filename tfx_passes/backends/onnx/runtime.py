"""Converting with tf2onnx, and running the result in onnxruntime."""

import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.backends.runtime import Arrays, Run, Runtime, tags_of

OPSET = 18


@contextlib.contextmanager
def _as_command(argv: list[str]) -> Iterator[None]:
    """Lend ``sys.argv`` to a tool's ``main``, and undo its changes to the logging set-up."""
    placeholder = logging.NullHandler()  # Makes its logging.basicConfig do nothing.
    saved_argv, saved_level = sys.argv, tf.get_logger().level
    saved_environment = os.environ.get("TF_CPP_MIN_LOG_LEVEL")
    logging.root.addHandler(placeholder)
    sys.argv = argv
    try:
        yield
    finally:
        sys.argv = saved_argv
        logging.root.removeHandler(placeholder)
        tf.get_logger().setLevel(saved_level)
        os.environ.pop("TF_CPP_MIN_LOG_LEVEL", None)
        if saved_environment is not None:
            os.environ["TF_CPP_MIN_LOG_LEVEL"] = saved_environment


def _open_signature(path: Path, signature: str) -> Run:
    import tf2onnx.convert

    with tempfile.TemporaryDirectory() as scratch:
        file = os.path.join(scratch, "model.onnx")
        flags = {
            "saved-model": path,
            "signature_def": signature,
            "tag": next(iter(tags_of(path)), ""),
        }
        flags |= {"opset": OPSET, "output": file}
        # Only tf2onnx's command line takes a SavedModel.
        with _as_command(["tf2onnx", *(f"--{key}={value}" for key, value in flags.items())]):
            tf2onnx.convert.main()
        return _open_file(Path(file))


def _open_file(file: Path) -> Run:
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(feed: Arrays) -> Arrays:
        arrays = {name: _recode(value, tf.compat.as_text) for name, value in feed.items()}
        outputs = [_recode(value, tf.compat.as_bytes) for value in session.run(names, arrays)]
        return dict(zip(names, outputs, strict=True))

    return run


def _recode(value: Any, convert: Callable[[Any], Any]) -> np.ndarray:
    """ONNX strings are text, while TensorFlow's are bytes."""
    array = np.asarray(value)
    if array.dtype.kind not in "OSU":
        return array
    return np.array([convert(item) for item in array.flat], object).reshape(array.shape)


def _open(path: Path, signatures: Sequence[str]) -> list[Run]:
    return [_open_signature(path, name) for name in signatures]


# ONNX has many ops for int64 only.
ONNXRUNTIME = Runtime(
    "onnx", "onnxruntime", _open, ("tf2onnx", "onnxruntime"), widens_integers=True
)
ONNXRUNTIME_ON_FILE = Runtime(
    "onnx",
    "onnxruntime",
    lambda file, _: [_open_file(file)],
    ("onnx", "onnxruntime"),
    opening=(
        "import onnxruntime",
        "session = onnxruntime.InferenceSession({file!r})",
        "names = [output.name for output in session.get_outputs()]",
    ),
    calling="outputs = dict(zip(names, session.run(names, {feed})))",
)
