"""Which model a path means. Nothing here imports TensorFlow."""

import functools
import os
import re
import tempfile
from pathlib import Path

from tfx_passes.errors import ModelError

GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")


def graph_file(folder: Path) -> Path | None:
    return next((folder / name for name in GRAPH_FILES if os.path.isfile(folder / name)), None)


def locate(path: str | os.PathLike[str]) -> Path:
    """The folder of a SavedModel that is given by its graph file, or by a folder of its versions.

    Any other path stays as it is.
    """
    given = Path(path)
    if given.name in GRAPH_FILES and os.path.isfile(given):
        return given.parent
    if not os.path.isdir(given) or graph_file(given):
        return given
    try:
        versions = [p for p in given.iterdir() if p.name.isdecimal() and graph_file(p)]
    except OSError as error:
        raise ModelError(f"cannot read {str(given)!r}: {error.strerror}") from None
    return max(versions, key=lambda version: int(version.name), default=given)


def for_tensorflow(folder: Path) -> Path:
    """``folder`` under a name that TensorFlow does not take for a pattern, as it would ``a[1]``."""
    if not re.search(r"[*?\[\\]", str(folder.absolute())):
        return folder
    link = Path(tempfile.mkdtemp(dir=_links().name), "model")
    link.symlink_to(folder.absolute())
    return link


@functools.cache
def _links() -> tempfile.TemporaryDirectory[str]:
    """They last as long as the process, since models read their files late."""
    return tempfile.TemporaryDirectory(prefix="tfx-passes-links-")
