"""Inputs that the user gives: reading them, and finding the signatures that they fit."""

import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.errors import UsageError, first_line
from tfx_passes.ir import format_type

Arrays = dict[str, np.ndarray]
Specs = dict[str, tf.TensorSpec]
OneCall = str | os.PathLike[str] | Mapping[str, Any]
Inputs = OneCall | Iterable[OneCall]


@dataclass(frozen=True)
class Given:
    """The arrays for one call, and what to call them in a message."""

    label: str
    arrays: Arrays


def read_inputs(inputs: Inputs | None) -> list[Given]:
    if inputs is None:
        return []
    is_many = isinstance(inputs, Iterable) and not isinstance(inputs, str | Mapping | np.ndarray)
    items: Any = inputs if is_many else [inputs]
    return [_read(item, number) for number, item in enumerate(items, 1)]


def _read(item: OneCall | Given, number: int) -> Given:
    if isinstance(item, Given):
        return item
    if isinstance(item, Mapping):
        return Given(f"inputs number {number}", {k: np.asarray(v) for k, v in item.items()})
    if not isinstance(item, str | os.PathLike):
        raise UsageError(
            f"inputs are .npz files or dicts from input names to arrays, not {type(item).__name__}"
        )
    label = repr(os.fspath(item))
    way_out = "write it with numpy.savez(FILE, INPUT_NAME=array, ...)"
    try:
        with open(item, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise UsageError(f"{label} is not a whole .npz file; {way_out}")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                return Given(label, {name: np.asarray(archive[name]) for name in archive})
    except OSError as error:
        raise UsageError(f"cannot read the inputs {label}: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(
            f"cannot read the inputs {label} ({first_line(error)}); {way_out}, with arrays of "
            "numbers or of fixed-width strings"
        ) from None


def feeds_for(given: Given, signatures: Mapping[str, Specs]) -> dict[str, Arrays]:
    """The feed for each signature that takes exactly these names, in these types and shapes."""
    feeds, reasons = {}, []
    for name, specs in signatures.items():
        if specs.keys() == given.arrays.keys():
            try:
                feeds[name] = {key: _fit(key, given.arrays[key], specs[key]) for key in specs}
            except ValueError as error:
                reasons.append(f"{given.label} does not fit signature {name!r}: {error}")
    if feeds:
        return feeds
    wanted = "; ".join(f"{name!r} takes {sorted(specs)}" for name, specs in signatures.items())
    raise UsageError(
        reasons[0]
        if reasons
        else f"{given.label} has the arrays {list(given.arrays)}, but {wanted}"
    )


def _fit(name: str, array: np.ndarray, spec: tf.TensorSpec) -> np.ndarray:
    converted = _convert(array, spec.dtype)
    if converted is None or not spec.shape.is_compatible_with(array.shape):
        found = f"{array.dtype.name}[{','.join(map(str, array.shape))}]"
        raise ValueError(f"{name!r} is {found}, not {format_type(spec.dtype, spec.shape)}")
    return converted


def _convert(array: np.ndarray, dtype: tf.DType) -> np.ndarray | None:
    """``array`` as ``dtype``, unless that would lose more than floating-point precision."""
    if dtype == tf.string:
        items = array.ravel().tolist()
        if not all(isinstance(item, str | bytes) for item in items):
            return None
        return np.array(list(map(tf.compat.as_bytes, items)), object).reshape(array.shape)
    if array.dtype == dtype.as_numpy_dtype:
        return array
    if array.dtype.kind not in ("biufc" if dtype.is_complex else "biuf"):
        return None
    with np.errstate(invalid="ignore"):
        converted = array.astype(dtype.as_numpy_dtype)
    is_rounded = dtype.is_floating or dtype.is_complex
    return converted if is_rounded or np.array_equal(converted, array) else None
