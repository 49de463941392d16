"""The part of each command that needs TensorFlow. What it returns must not."""

import dataclasses
import importlib
import itertools
import os
import sys
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfx_passes.api import transform_into
from tfx_passes.checking.comparison import compare_models
from tfx_passes.checking.gradients import check_saved_model
from tfx_passes.checking.layers import compare_layers
from tfx_passes.checking.reading import check_reading
from tfx_passes.checking.reference import Call
from tfx_passes.checking.timing import latencies
from tfx_passes.cli import manual
from tfx_passes.converting import convert_into
from tfx_passes.errors import CheckError, UsageError, first_line
from tfx_passes.formats.disk.outputs import Staged
from tfx_passes.formats.keras_file import offer_to_keras
from tfx_passes.formats.sources import as_saved_model, takes_outputs
from tfx_passes.manager import PassManager
from tfx_passes.pages.model_page import model_page
from tfx_passes.pages.text import describe_model
from tfx_passes.rewriting.given import read_inputs
from tfx_passes.rewriting.options import Options
from tfx_passes.rewriting.report import Report, columns


def load_library(path: str) -> None:
    try:
        tf.load_op_library(os.path.abspath(path))
    except (tf.errors.OpError, RuntimeError) as error:
        raise UsageError(f"cannot load the library {path!r}: {first_line(error)}") from None


def import_layers(name: str) -> None:
    """A module's name or a file. As with ``python -m``, the current folder is searched."""
    is_file = name.endswith(".py")
    sys.path.insert(0, os.path.abspath(os.path.dirname(name) if is_file else ""))
    try:
        module = importlib.import_module(Path(name).stem if is_file else name)
    except Exception as error:  # It comes from the user's own code, too.
        raise UsageError(f"cannot import {name!r}: {first_line(error)}") from error
    offer_to_keras(module)


def convert(source: Path, file: Path, destination: Path, options: Options) -> Report:
    return convert_into(source, file, destination, options)


def transform(source: Path, staged: Staged, options: Options) -> Report:
    return transform_into(source, staged, options)


def inspect(source: Path, as_page: bool, options: Options) -> str:
    is_asked = dataclasses.replace(options, outputs=(), trust=False) != Options()
    manager = PassManager(options) if is_asked else None
    with as_saved_model(source, options.outputs, options.trust) as (folder, notes):
        if as_page:
            return model_page(folder, manager)
        return "".join(f"Note: {note}\n\n" for note in notes) + describe_model(folder, manager)


def compare(
    first: Path, second: Path, *, outputs: list[str] | None, **options: Any
) -> tuple[str, str | None]:
    """The table of outputs, and why the models do not count as equal."""
    theirs = outputs if outputs and takes_outputs(second) else ()
    with as_saved_model(first, outputs or ()) as (a, _), as_saved_model(second, theirs) as (b, _):
        given, tolerance = read_inputs(options["inputs"]), options["tolerance"]
        table, failure = _compare(a, b, **options)
        read = (check_reading(*pair, given, tolerance) for pair in ((first, a), (second, b)))
        return "\n".join([table, *itertools.chain(*read)]), failure


def _compare(
    first: Path,
    second: Path,
    inputs: list[str] | None,
    tolerance: float | None,
    layers: bool,
    time: bool,
) -> tuple[str, str | None]:
    comparison = compare_models(first, second, inputs, tolerance)
    rows = [("signature", "output", "largest error", "")]
    for output in comparison.outputs:
        verdict = f"DIFFERENT: {output.problem}" if output.problem else "ok"
        if output.skipped:
            verdict = f"not compared: it {output.skipped}"
        error = f"{output.largest_error:.3g}".replace("nan", "-")
        rows.append((repr(output.signature), repr(output.name), error, verdict))
    table = "\n".join(columns(rows))
    if layers:
        table = f"{compare_layers(first, second, inputs, tolerance)}\n\n{table}"
    if time:
        table += f"\n\n{_timings(first, second, comparison.calls)}\n"
    try:
        comparison.require_agreement()
    except CheckError as failure:
        return table, str(failure)
    return f"{table}\n{comparison.sentences()[0]}", None


def _timings(first: Path, second: Path, calls: list[Call]) -> str:
    rows: list[tuple[str, ...]] = [("signature", "call", "A", "B", "A / B")]
    for call, a, b in zip(calls, *latencies([first, second], calls), strict=True):
        times = (f"{seconds * 1e3:.3g} ms" for seconds in (a, b))
        rows.append((repr(call.signature), str(call), *times, f"{a / b:.2f}"))
    return "\n".join(columns(rows))


def check_gradients(source: Path, **options: Any) -> tuple[str, str | None]:
    """What was found, and the first failure."""
    with as_saved_model(source) as (folder, _):
        text, failure = check_saved_model(folder, **options)
    return text, first_line(failure) if failure else None


def passes(name: str | None) -> str:
    return manual.overview() if name is None else manual.page(name)
