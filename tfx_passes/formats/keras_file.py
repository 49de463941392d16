"""Keras models in a file."""

import contextlib
import io
import re
from collections.abc import Collection
from pathlib import Path
from types import ModuleType
from typing import Any

import tensorflow as tf

from tfx_passes.errors import ModelError, first_line
from tfx_passes.formats.format import FileFormat

_MISSING = re.compile(
    r"(?:Could not locate \w+|Unknown [\w ]+:|activation function identifier:) '?(\w+)"
)


class KerasFile(FileFormat):
    suffixes = (".keras", ".h5", ".hdf5")

    def export(self, file: Path, folder: Path, outputs: Collection[str], trust: bool) -> list[str]:
        import keras

        # Keras raises whatever its layers, h5py and zipfile do.
        try:
            model = keras.saving.load_model(file, compile=False, safe_mode=not trust)
            export_keras_model(model, folder)
        except Exception as error:
            raise ModelError(f"Keras cannot load {str(file)!r}: {_explained(error)}") from error
        return [
            f"the Keras model was loaded{' in safe mode' * (not trust)}, and exported for inference"
        ]


def export_keras_model(model: Any, folder: Path) -> None:
    """Of Keras 3 or of tf-keras. Keras 3 opens the batch size, which a stateful layer needs."""
    import keras

    options = {}
    if isinstance(model, keras.Model) and _is_stateful(model) and getattr(model, "inputs", None):
        specs = [tf.TensorSpec(x.shape, x.dtype, x.name) for x in model.inputs]
        is_stack = isinstance(model, keras.Sequential)
        options["input_signature"] = (
            specs if is_stack else [keras.tree.pack_sequence_as(model.input, specs)]
        )
    with contextlib.redirect_stdout(io.StringIO()):
        model.export(str(folder), **options)


def _is_stateful(layer: Any) -> bool:
    return getattr(layer, "stateful", False) or any(map(_is_stateful, getattr(layer, "layers", ())))


def _explained(error: BaseException) -> str:
    """Keras wraps the cause in an error for each model around it."""
    while (inner := error.__cause__ or error.__context__) and not _MISSING.search(str(error)):
        error = inner
    if missing := _MISSING.search(str(error)):
        return (
            f"it needs your own {missing[1]!r}; name the module that defines it with "
            "--import=MODULE, or in Python load the model yourself"
        )
    if "safe_mode" in str(error):
        return "it holds Python code, as a Lambda layer does; if you trust the file, add --trust"
    return (
        f"{first_line(error)}; if it is from Keras 2, load it with tf-keras and call "
        "model.export(FOLDER)"
    )


def offer_to_keras(module: ModuleType) -> None:
    """Let Keras find the classes and functions that ``module`` defines, registered or not."""
    import keras

    own = {
        name: thing
        for name, thing in vars(module).items()
        if callable(thing) and getattr(thing, "__module__", None) == module.__name__
    }
    keras.saving.get_custom_objects().update(own)
