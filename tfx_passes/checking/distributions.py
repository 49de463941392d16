"""Whether two sets of random results come from the same distribution."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from tfx_passes.checking.difference import DEFAULT_TOLERANCE

_MOST_ENTRIES = 1024
_FALSE_ALARMS = 1e-9  # For each figure that is tested.


def distribution_problem(
    expected: Sequence[np.ndarray], actual: Sequence[np.ndarray], tolerance: float | None
) -> str | None:
    """A Kolmogorov-Smirnov test of each entry, and of each result's size, mean and spread."""
    if len({(array.dtype.kind in "OSU", array.ndim) for array in (*expected, *actual)}) > 1:
        return "has another type or number of axes"
    count = min(array.size for array in (*expected, *actual))
    places = np.unique(np.linspace(0, count - 1, min(count, _MOST_ENTRIES)).astype(int))
    want, got = (np.sort([_figures(x, places) for x in side], 0) for side in (expected, actual))
    names = ["its size", "its mean", "its spread", *(f"entry {place}" for place in places)]
    slack = (tolerance or DEFAULT_TOLERANCE) * (np.abs(want) + np.median(np.abs(want[:, 1:])) / 10)
    # If the distributions are equal, no rank in one is far beyond the same rank in the other.
    lag = math.ceil(math.sqrt(len(want) * math.log(2 / _FALSE_ALARMS)))
    is_apart = (got[:-lag] > (want + slack)[lag:]) | (got[lag:] < (want - slack)[:-lag])
    for column in np.flatnonzero(is_apart.any(0)):
        ours, theirs = (np.quantile(side[:, column], [0.1, 0.9]) for side in (got, want))
        return (
            f"has another distribution: in {len(want)} runs, {names[column]} is mostly between "
            f"{ours[0]:.3g} and {ours[1]:.3g}, not between {theirs[0]:.3g} and {theirs[1]:.3g}"
        )
    return None


def _figures(array: np.ndarray, places: np.ndarray) -> np.ndarray:
    """NaN and the infinities count as numbers of their own."""
    entries = array.ravel()
    if array.dtype.kind in "OSU":
        entries = np.array([zlib.crc32(text) for text in entries.astype(bytes)])
    numbers = np.nan_to_num(np.real(entries).astype(float), nan=-2e100, posinf=1e100, neginf=-1e100)
    summary = [numbers.mean(), numbers.std()] if numbers.size else [0, 0]
    return np.array([numbers.size, *summary, *numbers[places]])
