"""Outputs that no more people can read than can read their source.

Nothing here imports TensorFlow.
"""

import contextlib
import os
import stat
from pathlib import Path

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO
# These may hold what was anywhere in the source, such as its weights.
_REWRITTEN = ("saved_model.pb", "initial_state.npz")


def copy_permissions(source: Path, output: Path) -> None:
    """A file or folder gets the mode of its namesake, or else what all of ``source`` allows.

    The owner can always change and remove the output.
    """
    if not source.exists():
        return
    shared = shared_mode(source)
    for path in (output, *output.rglob("*")):
        namesake = source / path.relative_to(output)
        is_copy = (
            namesake.exists() and namesake.is_dir() == path.is_dir() and path.name not in _REWRITTEN
        )
        if is_copy and (path != output or path.is_dir()):
            _set(path, stat.S_IMODE(namesake.stat().st_mode), namesake)
        else:
            _set(path, folder_mode(shared) if path.is_dir() else shared, source)


def shared_mode(source: Path) -> int:
    """The mode of a file that holds something of every file in ``source``."""
    mode, group = 0o666, source.stat().st_gid
    for path in (source, *source.rglob("*")):
        with contextlib.suppress(OSError):  # Reading the model reports that.
            status = path.stat()
            if path.is_dir():  # It hides its files from those who may not enter it.
                mode &= (status.st_mode & 0o111) * 0o6
            else:
                mode &= status.st_mode
            if status.st_gid != group:
                mode = _without_own_group(mode)
    return mode


def folder_mode(file_mode: int) -> int:
    return file_mode | (file_mode & 0o444) >> 2 | stat.S_IRWXU


def _without_own_group(mode: int) -> int:
    """The group gets no more than everyone else."""
    return mode & ~_GROUP | mode & (mode & _OTHERS) << 3


def _set(path: Path, mode: int, model: Path) -> None:
    if path.stat().st_gid != (group := model.stat().st_gid):
        try:
            os.chown(path, -1, group)
        except OSError:
            mode = _without_own_group(mode)
    with contextlib.suppress(PermissionError):  # Some file systems have no modes.
        path.chmod(mode & 0o777 | (stat.S_IRWXU if path.is_dir() else 0o600))
