"""The first values of the state that signatures take as inputs."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfx_passes.errors import ModelError, first_line
from tfx_passes.ir import Module, Tensor

INITIAL_STATE_FILE = Path("assets.extra", "initial_state.npz")


def read_state(file: Path) -> dict[str, np.ndarray]:
    if not file.exists():
        return {}
    try:
        with np.load(file) as archive:
            return dict(archive)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ModelError(
            f"cannot read the state {str(file)!r} ({first_line(error)}); copy it again"
        ) from None


def attach_initial_state(module: Module, file: Path) -> None:
    """Of a model whose variables became inputs and outputs in an earlier run."""
    inputs = {key: v for s in module.signatures.values() for key, v in s.inputs.items()}
    for name, array in read_state(file).items():
        if name in inputs:
            module.initial_state[name] = Tensor.of(array, inputs[name].dtype)


def write_initial_state(module: Module, path: Path) -> None:
    if module.initial_state:
        path.parent.mkdir(exist_ok=True)
        # np.savez takes the names as keywords, some of which are its own.
        with zipfile.ZipFile(path, "w") as archive:
            for name, tensor in module.initial_state.items():
                array = (
                    tensor.numpy().astype(bytes) if tensor.dtype == tf.string else tensor.numpy()
                )
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array)
