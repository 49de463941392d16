"""Rounding one array to int8, with a scale for each channel."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfx_passes.ir import Tensor
from tfx_passes.passes.quantization.channels import Axes

_STEPS = 127  # Symmetric, so that zero stays zero.
# TensorFlow's kernels read anything below this as zero.
_SMALLEST_SCALE = np.finfo(np.float32).tiny
# With shorter channels the scales take over a twelfth of the room of the integers.
_LONG_CHANNEL = 48
# Such channels are still chosen where the longer ones have this many times their error.
_WORTH_THE_ROOM = 4


@dataclass(frozen=True)
class Rounded:
    """The weight is ``cast(float32(integers) * scales)``."""

    integers: np.ndarray
    scales: np.ndarray  # Of the same rank, for broadcasting.
    error: float  # The largest one.
    magnitude: float  # That of the largest entry.

    @property
    def nbytes(self) -> int:
        return self.integers.nbytes + self.scales.nbytes


class RoundedTensor(Tensor):
    """To passes it is a float32 constant. The writer of a file stores its integers."""

    __slots__ = ("rounded",)

    def __init__(self, rounded: Rounded) -> None:
        integers, scales = rounded.integers, rounded.scales
        super().__init__(tf.float32, integers.shape, lambda: integers.astype(np.float32) * scales)
        self.rounded = rounded


def round_to_int8(weight: np.ndarray, choices: Collection[Axes]) -> Rounded:
    """Round a finite array along the best of ``choices``."""
    magnitudes = np.abs(_widened(weight))
    with np.errstate(over="ignore", invalid="ignore"):  # The error then says so.
        candidates = (_peaks(magnitudes, axes) for axes in _spelled(choices, weight.ndim))
        peaks = min(candidates, key=lambda candidate: _cost(candidate, weight.size))
        return round_by(weight, np.maximum((peaks / _STEPS).astype(np.float32), _SMALLEST_SCALE))


def round_by(weight: np.ndarray, scales: np.ndarray, dtype: type = np.int8) -> Rounded:
    exact = _widened(weight)
    with np.errstate(over="ignore", invalid="ignore"):
        integers = np.rint(exact / scales).astype(dtype)
        restored = (integers * scales).astype(weight.dtype, copy=False)
        error = np.abs(restored.astype(exact.dtype, copy=False) - exact).max()
    return Rounded(integers, scales, float(error), float(np.abs(exact).max()))


def _widened(weight: np.ndarray) -> np.ndarray:
    return weight.astype(np.float64 if weight.dtype == np.float64 else np.float32, copy=False)


def _spelled(choices: Collection[Axes], rank: int) -> list[tuple[int, ...]]:
    """Where the axes are unknown, any one of them will do."""
    known = {tuple(sorted(axis % rank for axis in axes)) for axes in choices if axes is not None}
    return sorted(known | {(axis,) for axis in range(rank) if None in choices})


def _peaks(magnitudes: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    others = tuple(axis for axis in range(magnitudes.ndim) if axis not in axes)
    return magnitudes.max(others, keepdims=True)


def _cost(peaks: np.ndarray, size: int) -> float:
    """In proportion to the root mean square of the error."""
    error = np.sqrt(np.mean(np.square(peaks, dtype=np.float64)))
    return float(error) * (1 if size >= peaks.size * _LONG_CHANNEL else _WORTH_THE_ROOM)
