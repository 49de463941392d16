"""Opening a path, whatever kind of model it holds."""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from tfx_passes.errors import UsageError
from tfx_passes.formats.disk.locating import locate
from tfx_passes.formats.format import FileFormat
from tfx_passes.formats.graph_def.file import GraphDefFile
from tfx_passes.formats.keras_file import KerasFile
from tfx_passes.formats.tflite.file import TfliteFile

FILE_FORMATS: tuple[FileFormat, ...] = (GraphDefFile(), KerasFile(), TfliteFile())


def format_of(source: Path) -> FileFormat | None:
    """None for a SavedModel, and for what is no model at all."""
    suffix = source.suffix.lower() if os.path.isfile(source) else ""
    return next((kind for kind in FILE_FORMATS if suffix in kind.suffixes), None)


def takes_outputs(path: str | os.PathLike[str]) -> bool:
    kind = format_of(locate(path))
    return kind is not None and kind.takes_outputs


@contextlib.contextmanager
def as_saved_model(
    path: str | os.PathLike[str], outputs: Collection[str] = (), trust: bool = False
) -> Iterator[tuple[Path, list[str]]]:
    """A SavedModel's folder, and what the user should know of how ``path`` was read."""
    source = locate(path)
    if outputs and not takes_outputs(source):
        raise UsageError("outputs are only for a GraphDef file; to cut a model, use the pass 'cut'")
    if kind := format_of(source):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, source.name)
            yield folder, kind.export(source, folder, outputs, trust)
    elif source.parent == Path(path) != source:
        yield source, [f"version {source.name} is the newest in {str(path)!r}"]
    else:
        yield source, []
