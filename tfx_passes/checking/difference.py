"""How far one output is from another, over several calls."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

DEFAULT_TOLERANCE = 1e-4
_COARSE_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}


@dataclass(frozen=True)
class Difference:
    """``problem`` is the first mismatch, and ``call`` the index of the call that showed it."""

    largest_error: float = 0.0
    problem: str | None = None
    call: int = 0


def is_inexact(array: np.ndarray) -> bool:
    return array.dtype.kind in "fc" or array.dtype == tf.bfloat16.as_numpy_dtype


def has_values(array: np.ndarray) -> bool:
    """Whether agreeing with ``array`` says anything: it is neither empty nor all NaN."""
    return bool((~np.isnan(_widen(array))).any()) if is_inexact(array) else array.size > 0


def difference(
    expected: Sequence[np.ndarray],
    actual: Sequence[np.ndarray],
    tolerance: float | None = None,
    *,
    any_integer_width: bool = False,
) -> Difference:
    """Compare one output, call by call.

    Numbers may be off by ``tolerance * (abs(expected) + scale / 10)``. Rounding errors near zero
    come from larger terms that cancel, so ``scale`` is the output's largest magnitude; it is kept
    within 0.01 to 100, so that a mask of -1e9 hides nothing. All else must be equal.
    """
    magnitudes = (np.abs(_widen(array)) for array in expected if is_inexact(array))
    scale = max((m[np.isfinite(m)].max(initial=0) for m in magnitudes), default=0)
    floor = float(np.clip(scale, 0.01, 100)) / 10
    largest, first = 0.0, None
    for call, (want, got) in enumerate(zip(expected, actual, strict=True)):
        if problem := _type_problem(want, got, any_integer_width):
            error = np.inf
        elif is_inexact(want):
            error, problem = _compare_numbers(want, got, tolerance, floor)
        else:
            error, problem = _compare_exactly(want, got)
        largest = max(largest, float(error))
        first = first or (problem and (problem, call))
    return Difference(largest, *(first or ()))


def _widen(array: np.ndarray) -> np.ndarray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def type_name(array: np.ndarray) -> str:
    return "string" if array.dtype.kind in "OSU" else array.dtype.name


def _type_problem(want: np.ndarray, got: np.ndarray, any_integer_width: bool) -> str | None:
    is_widened = any_integer_width and want.dtype.kind == got.dtype.kind and got.dtype.kind in "iu"
    if type_name(want) != type_name(got) and not is_widened:
        return f"is {type_name(got)}, not {type_name(want)}"
    if want.shape != got.shape:
        return f"has shape {list(got.shape)}, not {list(want.shape)}"
    return None


def _compare_numbers(
    want: np.ndarray, got: np.ndarray, tolerance: float | None, floor: float
) -> tuple[float, str | None]:
    if tolerance is None:
        tolerance = _COARSE_TOLERANCES.get(want.dtype.name, DEFAULT_TOLERANCE)
    wide_want, wide_got = _widen(want), _widen(got)
    with np.errstate(invalid="ignore", over="ignore"):
        is_same = (wide_want == wide_got) | (np.isnan(wide_want) & np.isnan(wide_got))
        errors = np.where(is_same, 0, np.abs(wide_want - wide_got))
        errors = np.where(np.isnan(errors), np.inf, errors)
        is_wrong = np.isinf(errors) | (errors > tolerance * (np.abs(wide_want) + floor))
    worst = int(np.argmax(np.where(is_wrong, errors, -1))) if is_wrong.any() else None
    return errors.max(initial=0), None if worst is None else _describe(want, got, is_wrong, worst)


def _compare_exactly(want: np.ndarray, got: np.ndarray) -> tuple[float, str | None]:
    is_wrong = np.asarray(want != got)
    if not is_wrong.any():
        return 0, None
    problem = _describe(want, got, is_wrong, int(np.argmax(is_wrong)))
    if want.dtype.kind not in "iu":
        return np.inf, problem
    # Python's integers neither wrap around nor round.
    pairs = zip(want[is_wrong].tolist(), got[is_wrong].tolist(), strict=True)
    return max(abs(a - b) for a, b in pairs), problem


def _describe(want: np.ndarray, got: np.ndarray, is_wrong: np.ndarray, position: int) -> str:
    def show(array: np.ndarray) -> str:
        value = array.item(position)
        return f"{value:.7g}" if is_inexact(array) else repr(value)[:60]

    if not want.shape:
        return f"is {show(got)}, not {show(want)}"
    index = [int(i) for i in np.unravel_index(position, want.shape)]
    return (
        f"differs in {is_wrong.sum()} of {want.size} values; at {index} it is {show(got)}, "
        f"not {show(want)}"
    )
