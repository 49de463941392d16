"""Measuring a directional derivative, and how far the measurement can be trusted.

Each output is sampled at nine points of a line, and fitted with ``c + a t + k |t| + b t² + d t³``.
``a`` is the slope, ``k`` reveals a kink, and what the fit leaves over is rounding noise plus
truncation, whatever precision the function works in inside.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from gradients.checking.subjects import Leaf

# Uneven, so that rounding errors do not fall into a pattern that the fit absorbs.
_NODES = np.array([-1, -0.787, -0.523, -0.211, 0, 0.211, 0.523, 0.787, 1])
_BASIS = np.stack([_NODES, np.abs(_NODES), _NODES**0, _NODES**2, _NODES**3], axis=1)
_FIT = np.linalg.pinv(_BASIS)
_LEFT_OVER = np.linalg.svd(_BASIS)[0][:, _BASIS.shape[1] :].T
_SLOPE_GAIN, _KINK_GAIN = np.linalg.norm(_FIT[:2], axis=1)
_SIGMAS = 6
_RUNG = 8
_SMALLEST_STEP = 1e-8


def norm(vector: np.ndarray) -> float:
    return math.sqrt(np.vdot(vector, vector))


@dataclass(frozen=True)
class Measurement:
    step: float
    slopes: np.ndarray  # Of each output.
    slope: float  # Of their weighted sum.
    size: float  # What the slope would be without cancellation between outputs.
    error: float  # Infinite if the samples do not resolve the function.
    has_kink: bool

    @property
    def is_rough(self) -> bool:
        return self.has_kink or math.isinf(self.error)


@dataclass(frozen=True)
class Line:
    """The weighted outputs as ``leaf`` moves along ``direction``."""

    evaluate: Callable[[Leaf, np.ndarray], np.ndarray]
    value: np.ndarray
    weights: np.ndarray
    leaf: Leaf
    direction: np.ndarray
    epsilon: float

    def best(self, good_enough: float) -> Measurement:
        """Try smaller steps, or else larger ones, until the error relative to the size is small."""
        first = best = self.measure(self.first_step)
        step = first.step
        while best.is_rough or best.error > good_enough * best.size:
            step /= _RUNG
            if step < max(_SMALLEST_STEP, 30 * self.epsilon):
                break
            finer = self.measure(step)
            if (finer.is_rough, finer.error) < (best.is_rough, best.error):
                # Noise that drowns a kink has not shown that there is none.
                if not best.has_kink or finer.error < best.error:
                    best = finer
            elif not best.is_rough and not finer.is_rough:
                break
        if best is first and not best.is_rough:
            for step in self.steps_above(first.step):
                if best.error <= good_enough * best.size:
                    break
                coarser = self.measure(step)
                is_consistent = abs(coarser.slope - best.slope) <= best.error
                if coarser.is_rough or coarser.error >= best.error or not is_consistent:
                    break
                best = coarser
        return best

    @property
    def first_step(self) -> float:
        return max(5e-4, self.epsilon ** (1 / 3) * 2)

    def steps_above(self, step: float) -> list[float]:
        count = math.floor(math.log(0.7 / self.leaf.typical / step, _RUNG))
        return [step * _RUNG**rung for rung in range(1, min(count, 12) + 1)]

    def measure(self, step: float) -> Measurement:
        rises = np.stack([self._rise(node * step) for node in _NODES])
        if not np.isfinite(rises).all():
            return Measurement(step, rises[0], math.nan, 0, math.inf, False)
        slopes = _FIT[0] @ rises / step
        rises *= self.weights
        magnitude = norm(np.where(self.weights != 0, self.value, 0) * self.weights)
        moving = norm(np.where(rises.any(axis=0), self.value, 0) * self.weights)
        left_over = norm(_LEFT_OVER @ rises) / math.sqrt(len(_LEFT_OVER))
        noise = max(left_over, self.epsilon * (moving or magnitude) / 2)
        is_rounding = left_over <= max(1e-6, 10 * self.epsilon) * (magnitude + self.leaf.typical)
        is_resolved = is_rounding or left_over < 0.03 * norm(rises) / math.sqrt(len(_NODES))
        return Measurement(
            step,
            slopes,
            float(slopes @ self.weights),
            norm(slopes * self.weights),
            _SIGMAS * _SLOPE_GAIN * noise / step if is_resolved else math.inf,
            is_resolved and norm(_FIT[1] @ rises) > _SIGMAS * _KINK_GAIN * noise,
        )

    def _rise(self, distance: float) -> np.ndarray:
        if not distance:
            return np.zeros_like(self.value)
        try:
            value = self.evaluate(self.leaf, self.leaf.vector + distance * self.direction)
        except tf.errors.InvalidArgumentError:  # The step left the function's domain.
            return np.full_like(self.value, np.nan)
        if value.shape != self.value.shape:
            return np.full_like(self.value, np.nan)
        return np.where(value == self.value, 0, value - self.value)  # Infinities may stay so.
