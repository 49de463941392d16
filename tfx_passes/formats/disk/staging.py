"""Output that appears whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfx_passes.errors import ModelError, UsageError


def check_destination(source: Path, destination: Path) -> None:
    if os.path.lexists(destination):
        raise UsageError(
            f"the output {str(destination)!r} already exists; remove it or choose another path"
        )
    if destination.resolve().is_relative_to(source.resolve()):
        raise UsageError(
            f"the output {str(destination)!r} lies inside the input; choose a path outside it"
        )


@contextlib.contextmanager
def staged_folder(destination: Path) -> Iterator[Path]:
    """An empty folder that becomes ``destination`` if the block ends well, and vanishes if not."""
    target = destination.absolute()
    # Beside the destination, so that the last step is a rename within one file system.
    anchor = next(parent for parent in target.parents if parent.exists())
    try:
        with tempfile.TemporaryDirectory(prefix=".tfx-passes-", dir=anchor) as scratch:
            folder = Path(scratch, "model")
            folder.mkdir()
            yield folder
            target.parent.mkdir(parents=True, exist_ok=True)
            folder.rename(target)
    except OSError as error:
        raise ModelError(
            f"cannot write {str(destination)!r}: {error.strerror or error}; nothing was written"
        ) from None
