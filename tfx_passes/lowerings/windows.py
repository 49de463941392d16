"""Ops on sliding windows, as one strided slice for each position in the window."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfx_passes.lowerings.table import CannotLowerError, lowers
from tfx_passes.lowerings.tensors import Size, has_channels_last, known, product, sizes

Numbers = Sequence[int]
_MOST_POSITIONS = 1024


def same_padding(dims: list[Size], strides: Numbers, reaches: Numbers) -> list[tuple[Size, Size]]:
    triples = zip(dims, strides, reaches, strict=True)
    totals = [
        reach - (size - 1) % stride if stride > 1 else reach for size, stride, reach in triples
    ]
    totals = [max(n, 0) if isinstance(n, int) else tf.maximum(n, 0) for n in totals]
    return [(total // 2, total - total // 2) for total in totals]


def windows_of(
    x: tf.Tensor,
    window: Numbers,
    strides: Numbers,
    padding: bytes,
    rates: Numbers | None = None,
    outside: tf.Tensor | None = None,
    explicit: Numbers = (),
) -> list[tf.Tensor]:
    """What all windows have at each of their positions, in row-major order."""
    if None in window or product(list(window)) > _MOST_POSITIONS:
        raise CannotLowerError(
            f"its window is of unknown size, or has over {_MOST_POSITIONS} entries"
        )
    rates = rates or [1] * len(window)
    reaches = [(size - 1) * rate for size, rate in zip(window, rates, strict=True)]
    pads = list(zip(explicit[::2], explicit[1::2], strict=True))
    if padding == b"SAME":
        pads = same_padding(sizes(x), strides, reaches)
    if pads:
        x = tf.pad(x, pads, constant_values=0 if outside is None else outside)
    along_axes = [
        [slice(start, start - reach or None, stride) for start in range(0, reach + 1, rate)]
        for reach, rate, stride in zip(reaches, rates, strides, strict=True)
    ]
    return [x[subscript] for subscript in itertools.product(*along_axes)]


def _lowest(x: tf.Tensor) -> tf.Tensor:
    return tf.constant(x.dtype.min, x.dtype)


@lowers("ExtractImagePatches", "ExtractVolumePatches")
def patches(
    x: tf.Tensor, ksizes: Numbers, strides: Numbers, padding: bytes, rates: Numbers | None = None
) -> tf.Tensor:
    tiles = ksizes == strides and set(rates or [1]) == {1} and padding == b"VALID"
    if not tiles or len(ksizes) != 4:
        return tf.concat(windows_of(x, ksizes, strides, padding, rates), -1)
    # A vision transformer's patches need only be rearranged.
    (batch, height, width, depth), (_, tall, wide, _) = sizes(x), ksizes
    rows, columns = height // tall, width // wide
    x = tf.reshape(
        x[:, : rows * tall, : columns * wide], [batch * rows, tall, columns, wide * depth]
    )
    return tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [batch, rows, columns, tall * wide * depth])


@lowers("MaxPool", "MaxPool3D", applies=has_channels_last)
def max_pool(
    x: tf.Tensor, ksize: Numbers, strides: Numbers, padding: bytes, explicit_paddings: Numbers = ()
) -> tf.Tensor:
    parts = windows_of(x, ksize, strides, padding, None, _lowest(x), explicit_paddings)
    # Only the kernel that pools the pixels of images starts from the lowest finite number.
    has_floor = len(ksize) == 4 and ksize[-1] == 1
    return functools.reduce(tf.maximum, [*parts, _lowest(x)] if has_floor else parts)


@lowers("MaxPoolV2")
def max_pool_of_given_size(
    x: tf.Tensor, window: tf.Tensor, strides: tf.Tensor, padding: bytes, data_format: bytes
) -> tf.Tensor:
    geometry = {"ksize": known(window, "window"), "strides": known(strides, "stride")}
    return tf.raw_ops.MaxPool(input=x, padding=padding, data_format=data_format, **geometry)


@lowers("AvgPool", "AvgPool3D", applies=has_channels_last)
def average_pool(x: tf.Tensor, ksize: Numbers, strides: Numbers, padding: bytes) -> tf.Tensor:
    ones = tf.ones([1, *sizes(x)[1:-1], 1], x.dtype)
    total, count = (
        functools.reduce(tf.add, windows_of(y, ksize, strides, padding)) for y in (x, ones)
    )
    return total / count


def places_in(
    shape: Sequence[Size], window: Numbers, strides: Numbers, padding: bytes, **options: Any
) -> list[tf.Tensor]:
    """For each position in the window, where each window has it; -1 in the padding."""
    positions = tf.reshape(tf.range(product(list(shape))), shape)
    return windows_of(positions, window, strides, padding, outside=tf.constant(-1), **options)


def first_maxima(values: list[tf.Tensor], places: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    """The greatest of ``values`` whose place is not negative, and that place."""
    best, where = values[0], places[0]
    for value, place in zip(values[1:], places[1:], strict=True):
        is_better = ((value > best) & (place >= 0)) | (where < 0)
        best, where = tf.where(is_better, value, best), tf.where(is_better, place, where)
    return best, where


def maxima(
    x: tf.Tensor, ksize: Numbers, strides: Numbers, padding: bytes
) -> tuple[tf.Tensor, tf.Tensor]:
    """The first maximum of each window, and where it is in the flattened ``x``."""
    values = windows_of(x, ksize, strides, padding, outside=_lowest(x))
    return first_maxima(values, places_in(sizes(x), ksize, strides, padding))


@lowers("MaxPoolWithArgmax")
def max_pool_with_argmax(
    x: tf.Tensor,
    ksize: Numbers,
    strides: Numbers,
    padding: bytes,
    include_batch_in_index: bool,
    Targmax: tf.DType,
) -> list[tf.Tensor]:
    best, where = maxima(x, ksize, strides, padding)
    return [
        best,
        tf.cast(where if include_batch_in_index else where % product(sizes(x)[1:]), Targmax),
    ]


@lowers("Dilation2D")
def dilation(
    x: tf.Tensor, heights: tf.Tensor, strides: Numbers, rates: Numbers, padding: bytes
) -> tf.Tensor:
    window = [1, *heights.shape[:2], 1]
    parts = windows_of(x, window, strides, padding, rates)
    inside = windows_of(
        tf.ones([1, *sizes(x)[1:3], 1], tf.bool), window, strides, padding, rates, False
    )
    raised = (
        tf.where(is_inside, part + heights[divmod(number, window[2])], _lowest(x))
        for number, (part, is_inside) in enumerate(zip(parts, inside, strict=True))
    )
    return functools.reduce(tf.maximum, [*raised, _lowest(x)])
