"""Converting with builtin ops only, and running the result in LiteRT."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.backends.runtime import Arrays, Run, Runtime, tags_of
from tfx_passes.formats.tflite.file import entries_of
from tfx_passes.formats.tflite.flatbuffer import Entry, Flatbuffer


def _open(path: Path, signatures: Sequence[str]) -> list[Run]:
    from ai_edge_litert.interpreter import Interpreter

    converter = tf.lite.TFLiteConverter.from_saved_model(str(path), list(signatures), tags_of(path))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    interpreter = Interpreter(model_content=converter.convert())
    return [functools.partial(_run, interpreter, name) for name in signatures]


def _open_file(file: Path, signatures: Sequence[str]) -> list[Run]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=str(file))
    if not interpreter.get_signature_list():
        (entry,) = entries_of(Flatbuffer(file.read_bytes())).values()
        return [functools.partial(_run_without_signature, interpreter, entry)]
    return [functools.partial(_run, interpreter, name) for name in signatures]


def _run(interpreter: Any, signature: str, feed: Arrays) -> Arrays:
    runner = interpreter.get_signature_runner(signature)
    try:
        return runner(**{name: _as_input(value) for name, value in feed.items()})
    except ValueError as error:
        if "Invalid tensor size" not in str(error):
            raise
    # The model ran, but LiteRT's Python binding cannot read an output without elements.
    return {
        name: np.empty(output["shape"], output["dtype"])
        if 0 in output["shape"]
        else interpreter.get_tensor(output["index"], runner._subgraph_index)
        for name, output in runner.get_output_details().items()
    }


def _run_without_signature(interpreter: Any, entry: Entry, feed: Arrays) -> Arrays:
    """Under the names that the tensors get when the file is read."""
    index_of = entry.subgraph.slots.index
    for name, slot in entry.inputs.items():
        interpreter.resize_tensor_input(index_of(slot), np.shape(feed[name]))
    interpreter.allocate_tensors()
    for name, slot in entry.inputs.items():
        interpreter.set_tensor(index_of(slot), _as_input(feed[name]))
    interpreter.invoke()
    return {name: interpreter.get_tensor(index_of(slot)) for name, slot in entry.outputs.items()}


def _as_input(value: Any) -> Any:
    """Of a scalar that holds a Python object, the binding reads the address as the string."""
    array = np.asarray(value)
    if array.dtype != object or array.ndim:
        return array
    text = tf.compat.as_bytes(array.item())
    return np.ndarray((), f"S{len(text)}", text)  # `np.array` would pad an empty one.


LITERT = Runtime("tflite", "LiteRT", _open, ("ai_edge_litert",))
LITERT_ON_FILE = dataclasses.replace(
    LITERT,
    open=_open_file,
    opening=(
        "from ai_edge_litert.interpreter import Interpreter",
        "run = Interpreter(model_path={file!r}).get_signature_runner({signature!r})",
    ),
    calling="outputs = run(**{feed})",
)
