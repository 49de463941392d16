"""Everything that a transformation writes, kept aside until all of it has succeeded.

Nothing here imports TensorFlow, so the command line can hold the outputs while a worker runs.
"""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tfx_passes.errors import UsageError
from tfx_passes.formats.disk.permissions import copy_permissions, folder_mode, shared_mode
from tfx_passes.formats.disk.staging import check_destination, staged_folder

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Staged:
    """Where to write for now: an empty folder for a SavedModel, and files that do not exist yet."""

    model: Path
    graph_def: Path | None = None
    report: Path | None = None
    html: Path | None = None


@contextlib.contextmanager
def staged_outputs(
    source: PathLike,
    model: PathLike,
    *,
    graph_def: PathLike | None = None,
    report: PathLike | None = None,
    html: PathLike | None = None,
    dump_dir: PathLike | None = None,
) -> Iterator[Staged]:
    """Check all paths, and move the outputs into place if the block ends well."""
    for path in filter(None, (model, graph_def)):
        check_destination(Path(source), Path(path))
    _check_replaceable({"report": report, "page": html})
    paths = {"input": source, "output": model}
    paths |= {"GraphDef": graph_def or "", "report": report or "", "page": html or ""}
    paths |= {"dump folder": dump_dir or ""}
    _check_apart({what: Path(path) for what, path in paths.items() if path})
    if dump_dir and os.path.exists(source):
        with contextlib.suppress(OSError):  # The first dump reports that.
            os.makedirs(dump_dir, folder_mode(shared_mode(Path(source))))
    with (
        _staged_file(report) as report_file,
        _staged_file(html) as html_file,
        _staged_file(graph_def) as graph_def_file,
        staged_folder(Path(model)) as folder,
    ):
        yield Staged(folder, graph_def_file, report_file, html_file)
        for path in filter(None, (folder, graph_def_file, report_file, html_file)):
            copy_permissions(Path(source), path)


def ending_of(file: PathLike) -> str:
    """Which kind of file ``convert`` is to write."""
    if (ending := Path(file).suffix.lower()) not in (".tflite", ".onnx"):
        raise UsageError(
            f"the output {os.fspath(file)!r} must end in .tflite or .onnx; for a SavedModel, use "
            "'transform'"
        )
    return ending


def state_file(file: PathLike) -> Path:
    """Where the first values of a converted model's state are."""
    return Path(f"{os.fspath(file)}.state.npz")


def preprocessing_folder(file: PathLike) -> Path:
    """Where the text ops of a converted model are."""
    return Path(f"{os.fspath(file)}.preprocessing")


def companions(file: PathLike) -> list[Path]:
    """What may come with a converted model's file."""
    return [state_file(file), preprocessing_folder(file)]


@contextlib.contextmanager
def staged_conversion(
    source: PathLike, file: PathLike, report: PathLike | None = None
) -> Iterator[Staged]:
    """Like ``staged_outputs``, for a single file and its ``companions``."""
    for path in (Path(file), *companions(file)):
        check_destination(Path(source), path)
    _check_replaceable({"report": report})
    paths = {"input": source, "output": file, "state": state_file(file)}
    paths |= {"preprocessing": preprocessing_folder(file), "report": report or ""}
    _check_apart({what: Path(path) for what, path in paths.items() if path})
    with _staged_file(report) as report_file, _staged_file(file) as model:
        assert model is not None
        yield Staged(model, report=report_file)
        for written in (model, *companions(model), report_file):
            if written and written.exists():
                copy_permissions(Path(source), written)
        for staged, final in zip(companions(model), companions(file), strict=True):
            if staged.exists():
                final.absolute().parent.mkdir(parents=True, exist_ok=True)
                staged.rename(final)


def bytes_in(path: Path) -> int:
    """The size of a file, or of all the files in a folder."""
    return sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())


def write_page(source: PathLike, destination: PathLike, make: Callable[[], str]) -> None:
    """Check the path, then write what ``make`` gives, whole or not at all."""
    _check_replaceable({"page": destination})
    _check_apart({"input": Path(source), "page": Path(destination)})
    with _staged_file(destination) as file:
        assert file is not None
        file.write_text(make(), encoding="utf-8")
        copy_permissions(Path(source), file)


def _check_replaceable(files: dict[str, PathLike | None]) -> None:
    for what, path in files.items():
        if path and (os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path))):
            raise UsageError(f"the {what} {str(path)!r} is not a plain file; choose another path")


def _check_apart(paths: dict[str, Path]) -> None:
    for (outer, first), (inner, second) in itertools.combinations(paths.items(), 2):
        if second.resolve().is_relative_to(first.resolve()):
            raise UsageError(
                f"the {inner} {str(second)!r} lies inside the {outer}; choose a path outside it"
            )


@contextlib.contextmanager
def _staged_file(destination: PathLike | None) -> Iterator[Path | None]:
    if not destination:
        yield None
        return
    with staged_folder(Path(destination)) as path:
        path.rmdir()  # A file takes the folder's place, and is renamed just the same.
        yield path
