"""Quantized tensors come back as the floats that they stand for, rounded after each op."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.formats.tflite.flatbuffer import Slot
from tfx_passes.ops.grids import LOWEST, ROUNDING, Grid


def meaning(integers: Any, slot: Slot) -> Any:
    """Of a tensor or an array, as the file stores it."""
    if slot.scaling is None:
        return integers
    scales, zeros = slot.scaling
    is_array = isinstance(integers, np.ndarray)
    floats = integers.astype(np.float32) if is_array else tf.cast(integers, tf.float32)
    return (floats - zeros) * scales


def as_stored(x: tf.Tensor, slot: Slot) -> tf.Tensor:
    return x if slot.scaling is None else tf.cast(_levels(x, slot), slot.dtype)


def rounded(x: tf.Tensor, slot: Slot) -> tf.Tensor:
    """Eight bits are rounded as in quantization-aware training, so that the ranges can be read."""
    if slot.scaling is None:
        return x
    scale, zero = slot.scaling
    if slot.dtype.size > 1 or scale.ndim or slot.bits:
        return x + tf.stop_gradient(meaning(_levels(x, slot), slot) - x)
    grid = Grid(float(scale), int(zero) + LOWEST - int(slot.dtype.min))
    return getattr(tf.raw_ops, ROUNDING)(inputs=x, **grid.limits)


def _levels(x: tf.Tensor, slot: Slot) -> tf.Tensor:
    assert slot.scaling is not None
    scales, zeros = slot.scaling
    low, high = (
        float(limit) / 2 ** (8 - (slot.bits or 8)) // 1
        for limit in (slot.dtype.min, slot.dtype.max)
    )
    return tf.clip_by_value(tf.round(x / scales) + zeros, low, high)
