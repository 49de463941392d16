"""Models that are Python objects: a Keras model, a ``tf.Module`` or a ``tf.function``."""

import contextlib
import functools
import inspect
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.errors import ModelError, UsageError, first_line
from tfx_passes.formats.keras_file import export_keras_model

Examples = Sequence[Mapping[str, np.ndarray]]
_TRACED = tf.types.experimental.PolymorphicFunction


@contextlib.contextmanager
def as_path(model: Any, examples: Examples) -> Iterator[Path]:
    """A path as it is, or a SavedModel of the object for a while.

    A function without an input signature is traced for the ``examples``.
    """
    if isinstance(model, str | os.PathLike):
        yield Path(model)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        try:
            _save(model, str(folder), examples)
        except UsageError:
            raise
        except Exception as error:  # It comes from the user's own code, too.
            raise ModelError(f"the model cannot be exported: {first_line(error)}") from error
        yield folder


def _save(model: Any, folder: str, examples: Examples) -> None:
    if hasattr(model, "layers") and hasattr(model, "export"):
        export_keras_model(model, Path(folder))
    elif isinstance(model, _TRACED | tf.types.experimental.ConcreteFunction):
        root, function = tf.Module(), _traced(model, examples)
        root.weights = list(function.variables)
        tf.saved_model.save(root, folder, function)
    elif getattr(model, "signatures", None):
        tf.saved_model.save(model, folder, model.signatures)
    elif isinstance(model, tf.Module):
        tf.saved_model.save(model, folder, _signatures_of(model, examples))
    else:
        raise UsageError(
            f"a {type(model).__name__} is no model; give a path, a Keras model, a tf.Module or a "
            "tf.function"
        )


def _signatures_of(module: tf.Module, examples: Examples) -> dict[str, Any]:
    members = (name for name in dir(module) if name == "__call__" or name[0] != "_")
    traced = (name for name in members if isinstance(inspect.getattr_static(module, name), _TRACED))
    functions = {name: getattr(module, name) for name in traced}
    declared = {name: f for name, f in functions.items() if f.input_signature is not None}
    chosen = (
        declared or {name: f for name, f in functions.items() if name == "__call__"} or functions
    )
    if not chosen:
        raise UsageError(
            "the tf.Module has no tf.function; decorate the method that is to be served"
        )
    return {
        "serving_default" if name == "__call__" or len(chosen) == 1 else name: _traced(f, examples)
        for name, f in chosen.items()
    }


def _traced(function: Any, examples: Examples) -> Any:
    if not isinstance(function, _TRACED):
        return function
    if function.input_signature is not None:
        return function.get_concrete_function()
    if not examples:
        raise UsageError(
            "the types of the function's inputs are unknown; give the tf.function an "
            "input_signature, or pass inputs=[{NAME: array}]"
        )
    specs = {}
    for name, array in examples[0].items():
        shapes = (tf.TensorShape(each[name].shape) for each in examples if name in each)
        shape = functools.reduce(tf.TensorShape.most_specific_compatible_shape, shapes)
        specs[name] = tf.TensorSpec(shape, tf.as_dtype(array.dtype), name)
    return function.get_concrete_function(**specs)
