"""Seeded arguments for the calls in ``functions``."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf


@dataclass(frozen=True)
class Fed:
    """An operand that is an input of the model, in the case's dtype unless it has its own."""

    shape: tuple
    low: float = -4
    high: float = 4
    dtype: tf.DType | None = None
    values: object = None

    def draw(self, rng, dtype):
        dtype = self.dtype or dtype
        if self.values is not None:
            return np.array(self.values).astype(dtype.as_numpy_dtype)
        if dtype.is_bool:
            return rng.random(self.shape) < 0.5
        if dtype.is_integer:
            low = max(int(np.ceil(self.low)), dtype.min)
            return rng.integers(low, max(low, int(self.high)) + 1, self.shape, dtype.as_numpy_dtype)
        return rng.uniform(self.low, self.high, self.shape).astype(dtype.as_numpy_dtype)


@dataclass(frozen=True)
class Weights(Fed):
    """A constant operand in the case's dtype."""


def x(*shape, low=-4, high=4, dtype=None):
    return Fed(shape, low, high, dtype)


def w(*shape, low=-1, high=1, dtype=None):
    return Weights(shape, low, high, dtype)


def given(values, dtype=None):
    return Fed(np.shape(values), dtype=dtype, values=values)


def ids(values):
    return given(values, tf.int32)


M, POSITIVE, UNIT = x(3, 5), x(3, 5, low=0.1), x(3, 5, low=-0.95, high=0.95)
DIVISORS = given([[3, -2, 5, -3, 2]] * 3)
IMAGE, VOLUME = x(2, 7, 8, 3), x(2, 4, 5, 6, 2)
SQUARE = given([[[4, 1, -1], [1, 3, 0.5], [-1, 0.5, 5]], [[2, 1, 0], [1, 6, -2], [0, -2, 3]]])
PIVOTED = given([[[0, 2, 1], [3, 1, -1], [1, -4, 2]], [[1, 1, 0], [1, 1, 2], [5, -2, 3]]])
