"""Ops whose results jump, so that one rounding more or less gives another answer."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.ir import Tensor
from tfx_passes.lowerings.segments import reduce_by_id
from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import (
    broadcast,
    clip,
    column,
    count_below,
    is_float,
    known,
    masked,
    with_sign_of,
    with_slope_of,
)


def divide(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """``x / y``, where ``y`` is no constant: optimisers multiply by the reciprocal of one."""
    return x / tf.where(tf.math.is_nan(x), x, y)


@lowers("FloorDiv", applies=is_float)
def floor_divide(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.floor(divide(x, y))


@lowers("TruncateDiv", applies=is_float)
def truncate_divide(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    quotient = divide(x, y)
    return with_sign_of(quotient, tf.floor(tf.abs(quotient)))


def _remainder(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Of the magnitudes, by long division, in which every step is exact."""
    rest, unit = broadcast(tf.abs(tf.stop_gradient(x)), tf.abs(tf.stop_gradient(y)))
    is_defined = (rest <= x.dtype.max) & (unit > 0)
    is_reduced = is_defined & (rest >= unit)
    start = masked(is_reduced, rest), masked(is_reduced, unit, 1)
    flat, least = (tf.reshape(tensor, [-1]) for tensor in start)
    shapes = [tf.TensorShape([None])] * 2

    def double(step: tf.Tensor) -> list[tf.Tensor]:
        return [tf.where(step + step <= flat, step + step, step)]

    def subtract(left: tf.Tensor, step: tf.Tensor) -> list[tf.Tensor]:
        return [tf.where(left >= step, left - step, left), tf.where(step > least, step / 2, step)]

    (top,) = tf.while_loop(
        lambda step: tf.reduce_any(step + step <= flat), double, [least], shapes[:1]
    )
    left, _ = tf.while_loop(
        lambda left, _: tf.reduce_any(left >= least), subtract, [flat, top], shapes
    )
    left = tf.reshape(left, tf.shape(rest))
    return tf.stop_gradient(tf.where(is_reduced, left, masked(is_defined, rest, math.nan)))


@lowers("FloorMod", "Mod", "TruncateMod", applies=is_float)
def modulo(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    result = with_sign_of(x, _remainder(x, y))
    if op == "FloorMod":
        result = tf.where((result != 0) & ((result < 0) != (y < 0)), result + y, result)
    quotient = tf.stop_gradient(tf.floor(divide(x, y)))
    quotient, y = (masked(tf.abs(each) <= x.dtype.max, each) for each in (quotient, y))
    return with_slope_of(x - quotient * y, result)


@lowers("Range", applies=is_float)
def steps(start: tf.Tensor, limit: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
    count = tf.cast(tf.math.ceil(tf.abs(divide(limit - start, delta))), tf.int32)
    return start + tf.cast(tf.range(count), start.dtype) * delta


@lowers("Bucketize")
def bucketize(x: tf.Tensor, boundaries: tuple[float, ...]) -> tf.Tensor:
    wide = tf.cast(x, tf.float64 if x.dtype is tf.float64 else tf.float32)
    is_below = column(wide) < tf.constant(boundaries, wide.dtype)
    return len(boundaries) - tf.reduce_sum(tf.cast(is_below, tf.int32), -1)


def _bins(x: Any, limits: Any, count: Any, double: Any) -> Any:
    """Where the kernel puts ``x``, before it is cut off at the ends."""
    low, high, count = double(limits[0]), double(limits[1]), double(count)
    return (double(x) - low) / (high / count - low / count)


def _edges(limits: np.ndarray, count: int) -> np.ndarray:
    """The least number in each bin but the first, by bisection."""
    low, high = (np.full(count - 1, limit) for limit in limits)
    while True:
        middle = low + (high - low) // 2 if limits.dtype.kind in "iu" else low + (high - low) / 2
        if ((middle == low) | (middle == high)).all():
            return high
        is_in = _bins(middle, limits, count, np.float64) >= np.arange(1, count)
        low, high = np.where(is_in, low, middle), np.where(is_in, middle, high)


@lowers("HistogramFixedWidth")
def histogram(
    x: tf.Tensor,
    limits: tf.Tensor,
    count: tf.Tensor,
    dtype: tf.DType,
    constants: list[Tensor | None],
) -> tf.Tensor:
    """The kernel divides in float64, which few consumers have. Constant edges need none."""
    x = tf.reshape(x, [-1])
    if constants[1] and constants[2]:
        edges = _edges(constants[1].numpy(), known(count, "number of bins"))
        ids = count_below(tf.constant(edges[None]), tf.expand_dims(x, 0), or_equal=True)[0]
    else:
        inside = clip(x, limits[0], limits[1])
        bins = _bins(inside, limits, count, lambda number: tf.cast(number, tf.float64))
        ids = tf.minimum(tf.cast(bins, tf.int32), count - 1)
    return reduce_by_id("Sum", tf.ones_like(ids, dtype), ids, count)


@lowers("NextAfter")
def next_float(x: tf.Tensor, towards: tf.Tensor) -> tf.Tensor:
    """Adding a little over half a step rounds to a whole one."""
    kind = np.finfo(x.dtype.as_numpy_dtype)
    start = tf.stop_gradient(x)
    # So that the half step of a tiny number is not flushed to zero.
    scale = masked(tf.abs(start) < 1, tf.constant(2.0**60, x.dtype), 1)
    nudge = tf.abs(start * scale) * (float(kind.eps) / 2 * (1 + float(kind.eps)))
    moved = divide(start * scale + tf.where(towards > start, nudge, -nudge), scale)
    least = tf.constant(kind.smallest_subnormal)
    moved = tf.where(start == 0, tf.where(towards > 0, least, -kind.smallest_subnormal), moved)
    moved = tf.where(tf.math.is_inf(start), clip(start, kind.min, kind.max), moved)
    is_ordered = (towards > start) | (towards < start)
    unmoved = tf.where(tf.math.is_nan(start), start, towards)
    return with_slope_of(x, tf.where(is_ordered, moved, unmoved))
