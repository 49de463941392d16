"""Keras models in a file."""

from collections.abc import Collection
from pathlib import Path

from tfx_passes.errors import ModelError, first_line
from tfx_passes.formats.format import FileFormat


class KerasFile(FileFormat):
    suffixes = (".keras", ".h5", ".hdf5")

    def export(self, file: Path, folder: Path, outputs: Collection[str]) -> list[str]:
        import keras

        # Keras raises whatever its layers, h5py and zipfile do.
        try:
            model = keras.saving.load_model(file, compile=False, safe_mode=True)
            model.export(str(folder), verbose=False)
        except Exception as error:
            raise ModelError(
                f"Keras cannot load or export {str(file)!r} in safe mode ({first_line(error)}); "
                "if it has Lambda or custom layers, or is from Keras 2, load it yourself (the "
                "latter with tf-keras) and call model.export(FOLDER)"
            ) from error
        return ["the Keras model was loaded in safe mode, and exported for inference"]
