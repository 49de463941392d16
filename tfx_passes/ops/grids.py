"""The numbers that an int8 tensor can stand for."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

LOWEST, HIGHEST = -128, 127
# On the way to a file: an op that is to run on an int8 kernel, or a rounding, with its grid.
INT8_MARK = "_tfx_int8"
ROUNDING = "FakeQuantWithMinMaxArgs"
_FINEST_STEP = 2.0**-40  # The product of two steps has to be a normal float32.


class Grid(NamedTuple):
    """The integer ``q`` stands for ``(q - zero) * step``."""

    step: float
    zero: int

    @classmethod
    def spanning(cls, low: float, high: float) -> Grid:
        """The range is widened to hold 0, and moved so that 0 is exact."""
        low, high = min(low, 0), max(high, 0)
        step = float(np.float32(max((high - low) / (HIGHEST - LOWEST), _FINEST_STEP)))
        return cls(step, int(np.floor(LOWEST - low / step + 0.5)))

    @property
    def limits(self) -> dict[str, float]:
        """As the attributes of the op that rounds."""
        return {"min": (LOWEST - self.zero) * self.step, "max": (HIGHEST - self.zero) * self.step}

    def integers(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(np.rint(x / self.step) + self.zero, LOWEST, HIGHEST), np.int8)

    def floats(self, integers: np.ndarray) -> np.ndarray:
        return np.asarray((integers.astype(np.float32) - self.zero) * self.step, np.float32)
