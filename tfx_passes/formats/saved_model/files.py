"""The files beside a SavedModel's graph. A stranger's links must not bring in ours."""

import os
import re
import shutil
from pathlib import Path

from tfx_passes.errors import ModelError
from tfx_passes.formats.disk.locating import graph_file

_CHECKPOINT_FILE = re.compile(r"variables/variables\.(index|data-\d+-of-\d+)")


def require_inside(folder: Path, path: Path) -> None:
    """Download caches and build tools link every file, the graph's too, into one other folder."""
    homes = (os.path.realpath(folder), os.path.dirname(os.path.realpath(graph_file(folder) or "")))
    if not any(Path(os.path.realpath(path)).is_relative_to(home) for home in homes):
        raise ModelError(
            f"{str(path)!r} leads outside the model; if you trust it, copy the model with "
            "'cp -rL', so that it holds the files themselves"
        )


def asset_path(folder: Path, name: str) -> Path:
    if os.path.isabs(name) or ".." in Path(name).parts or "\0" in name:
        raise ModelError(f"the asset {name!r} leads outside the model; export the model again")
    path = folder / "assets" / name
    if not os.path.exists(path):
        raise ModelError(
            f"the asset {name!r} is missing from {str(folder / 'assets')!r}; "
            "copy or export the model again"
        )
    require_inside(folder, path)
    return path


def copy_files(source: Path, folder: Path, outdated: set[str]) -> None:
    """File by file, so that a read-only input does not make a read-only output."""
    (folder / "variables").mkdir()
    walked: set[str] = set()
    for parent, subfolders, files in os.walk(source, onerror=_unreadable, followlinks=True):
        if os.path.realpath(parent) in walked and any(
            os.path.samefile(parent, outer) for outer in Path(parent).parents
        ):
            raise ModelError(f"the link {parent!r} leads to a folder around it; remove it")
        walked.add(os.path.realpath(parent))
        relative = Path(parent).relative_to(source)
        skipped = set() if relative.parts else outdated
        subfolders[:] = [name for name in subfolders if name not in skipped]
        (folder / relative).mkdir(exist_ok=True)
        for name in set(files) - skipped:
            file = Path(parent, name)
            if not (os.path.isfile(file) and os.access(file, os.R_OK)):
                raise ModelError(f"cannot read {str(file)!r}; repair or remove it")
            if not _CHECKPOINT_FILE.fullmatch((relative / name).as_posix()):
                require_inside(source, file)
            shutil.copyfile(file, folder / relative / name)


def _unreadable(error: OSError) -> None:
    raise ModelError(f"cannot read {error.filename!r}: {error.strerror}")
