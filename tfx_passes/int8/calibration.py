"""Finding the range of each activation, from runs of the model."""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.int8.interpreter import Interpreter, Observer
from tfx_passes.ir import Value
from tfx_passes.ops.grids import Grid

_BINS = 4096


class Extremes(Observer):
    """The least and the greatest entry that each of the ``values`` has had.

    Also the totals along its last axis, from which ``mean_of`` follows.
    """

    def __init__(self, values: Collection[Value]) -> None:
        self._values = values
        self.found: dict[Value, tuple[float, float]] = {}
        self._totals: dict[Value, tuple[Any, int]] = defaultdict(lambda: (0.0, 0))

    def value(self, value: Value, tensor: tf.Tensor) -> tf.Tensor:
        if value in self._values and (array := np.asarray(tensor)).size:
            low, high = self.found.get(value, (math.inf, -math.inf))
            self.found[value] = float(array.min(initial=low)), float(array.max(initial=high))
            if value.shape.rank and value.shape[-1]:
                (total, count), rows = self._totals[value], array.reshape(-1, value.shape[-1])
                self._totals[value] = total + rows.sum(0), count + len(rows)
        return tensor

    def mean_of(self, value: Value) -> np.ndarray | None:
        """For each channel."""
        total, count = self._totals[value]
        return total / count if count else None

    def why_no_grid(self, value: Value) -> str | None:
        if value not in self.found:
            return "no input reaches it; give inputs that do"
        if not np.isfinite(self.found[value]).all():
            return "it meets NaN or infinity, which int8 cannot hold"
        if not (any(self.found[value]) or value.constant()):
            return "the inputs give it nothing but zeros; give others"
        return None


class _Histograms(Observer):
    def __init__(self, ranges: dict[Value, tuple[float, float]]) -> None:
        self._ranges = ranges
        self.counts: dict[Value, np.ndarray] = defaultdict(lambda: np.zeros(_BINS, np.int64))

    def value(self, value: Value, tensor: tf.Tensor) -> tf.Tensor:
        if value in self._ranges:
            counts = tf.histogram_fixed_width(tensor, self._ranges[value], _BINS, tf.int64)
            self.counts[value] += counts.numpy()
        return tensor


def grids_from(
    extremes: Extremes, percentile: float, interpreter: Interpreter
) -> dict[Value, Grid]:
    """Below 100, the model runs again, and each end of a range leaves that much inside."""
    ranges = {
        value: (min(low, 0), max(high, 0)) if low or high else (0, 1)
        for value, (low, high) in extremes.found.items()
        if not extremes.why_no_grid(value)
    }
    if percentile < 100:
        interpreter.answers(histograms := _Histograms(ranges))
        for value, counts in histograms.counts.items():
            low, high = ranges[value]
            edges, inside = np.linspace(low, high, _BINS + 1), counts.sum() * percentile / 100
            last, first = (np.searchsorted(np.cumsum(c), inside) for c in (counts, counts[::-1]))
            ranges[value] = edges[_BINS - 1 - first], edges[last + 1]
    return {value: Grid.spanning(*limits) for value, limits in ranges.items()}
