"""Sizes, windows and layouts of images, for shapes that may be known only at run time."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

Size = Any  # An int where it is known while tracing, else a scalar int32 tensor.


def sizes(x: tf.Tensor, rank: int) -> list[Size]:
    known = x.shape.with_rank(rank).as_list()
    if None not in known:
        return known
    found = raw.Unpack(value=raw.Shape(input=x), num=rank)
    return [found[axis] if size is None else size for axis, size in enumerate(known)]


def integers(vector: tf.Tensor, count: int) -> list[Size]:
    known = tf.get_static_value(vector)
    return raw.Unpack(value=vector, num=count) if known is None else known.tolist()


def at_least(size: Size, floor: int) -> Size:
    return max(size, floor) if isinstance(size, int) else raw.Maximum(x=size, y=floor)


def reshape(x: tf.Tensor, *shape: Size) -> tf.Tensor:
    return tf.reshape(x, shape)  # Unlike the raw op, this keeps the sizes that are known.


def window(x: tf.Tensor, starts: Sequence[Size], lengths: Sequence[Size]) -> tf.Tensor:
    """A box of ``x``, with zeros wherever it reaches outside."""
    shape = sizes(x, len(starts))
    before = [at_least(-start, 0) for start in starts]
    after = [at_least(a + n - size, 0) for a, n, size in zip(starts, lengths, shape, strict=True)]
    known = all(isinstance(size, int) for size in (*before, *after))
    if not known or any(before) or any(after):
        x = raw.Pad(input=x, paddings=list(zip(before, after, strict=True)))
    if known and x.shape == lengths:
        return x
    return raw.Slice(input=x, begin=[at_least(start, 0) for start in starts], size=list(lengths))


def same_padding(size: Size, steps: Size, stride: int, reach: Size) -> Size:
    """What ``SAME`` puts before an axis for ``steps`` windows that each span ``reach``."""
    return at_least((steps - 1) * stride + reach - size, 0) // 2


def channels_last(x: tf.Tensor, rank: int) -> tf.Tensor:
    return raw.Transpose(x=x, perm=[0, *range(2, rank), 1])


def channels_first(x: tf.Tensor, rank: int) -> tf.Tensor:
    return raw.Transpose(x=x, perm=[0, rank - 1, *range(1, rank - 1)])


def resample(images: tf.Tensor, axis: int, sources: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Along ``axis`` of NHWC images, ``result[i] = sum_k weights[i, k] * images[sources[i, k]]``.

    A source outside the images must have weight 0.
    """
    shape = sizes(images, 4)
    inside = raw.Minimum(x=raw.Maximum(x=sources, y=0), y=shape[axis] - 1)
    taps = raw.GatherV2(params=reshape(images, *shape), indices=inside, axis=axis)
    weights = reshape(tf.cast(weights, images.dtype), *sizes(sources, 2), *[1] * (3 - axis))
    return raw.Sum(input=taps * weights, axis=axis + 1)


def window_maxima(
    images: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor, heights: tf.Tensor | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Where the first maximum of each window is: in the flat images, and in the flat window.

    ``rows[i]`` and ``columns[j]`` list the pixels of window (i, j); those outside are left out.
    ``heights``, by window row, window column and channel, is added to the pixels first.
    """
    batch, height, width, channels = sizes(images, 4)
    (down, tall), (across, wide) = sizes(rows, 2), sizes(columns, 2)
    rows, columns = reshape(rows, down, 1, tall, 1), reshape(columns, 1, across, 1, wide)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    pixels = raw.SelectV2(condition=inside, t=rows * width + columns, e=0)
    pixels = reshape(pixels, down, across, tall * wide)
    flat = reshape(raw.StopGradient(input=images), batch, height * width, channels)
    values = raw.GatherV2(params=flat, indices=pixels, axis=1)
    if heights is not None:
        values += reshape(heights, tall * wide, channels)
    values = tf.where(reshape(inside, down, across, tall * wide, 1), values, -float("inf"))
    tap = raw.ArgMax(input=values, dimension=3, output_type=tf.int32)
    first_tap = reshape(tf.range(down * across) * (tall * wide), down, across, 1)
    pixel = raw.GatherV2(params=reshape(pixels, -1), indices=first_tap + tap, axis=0)
    pixel += reshape(tf.range(batch) * (height * width), batch, 1, 1, 1)
    return pixel * channels + tf.range(channels), tap * channels + tf.range(channels)


def take(x: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """The elements at ``positions`` of the flattened ``x``."""
    return raw.GatherV2(params=reshape(x, -1), indices=positions, axis=0)
