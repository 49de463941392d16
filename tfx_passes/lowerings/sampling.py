"""Reading images at computed positions: crops and warps."""

from collections.abc import Callable

import tensorflow as tf

from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import backward, clip, column, floats, sizes

Read = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def _reader(images: tf.Tensor, which: tf.Tensor, outside: tf.Tensor | float) -> Read:
    """Reads pixels of image ``which[b]`` at whole rows and columns ``[b, i, j]``."""
    _, height, width, depth = sizes(images)
    pixels = tf.reshape(tf.cast(images, tf.float32), [-1, depth])
    starts = tf.reshape(which, [-1, 1, 1]) * height

    def read(y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        y, x = (tf.cast(clip(at, -1.0, 1e9), tf.int32) for at in (y, x))
        row, col = clip(y, 0, height - 1), clip(x, 0, width - 1)
        found = tf.gather(pixels, (starts + row) * width + col)
        return tf.where(column((row == y) & (col == x)), found, outside)

    return read


def _nearest(x: tf.Tensor) -> tf.Tensor:
    return tf.sign(x) * tf.floor(tf.abs(x) + 0.5)


def _blend(first: tf.Tensor, second: tf.Tensor, share: tf.Tensor) -> tf.Tensor:
    # One product for both: converters drop a product with constant zeros, and its NaNs with it.
    weighted = tf.stack([first, second]) * tf.stack([1 - share, share])
    return tf.reduce_sum(weighted, 0)


def _sample(read: Read, y: tf.Tensor, x: tf.Tensor, method: bytes, reads_past: bool) -> tf.Tensor:
    """With ``reads_past``, a whole position reads the next pixel too, with no weight."""
    if method.lower() == b"nearest":
        return read(_nearest(y), _nearest(x))
    top, left = tf.floor(y), tf.floor(x)
    down, right = column(y - top), column(x - left)
    rows, columns = (
        (low, low + 1 if reads_past else tf.math.ceil(at)) for low, at in ((top, y), (left, x))
    )
    upper, lower = (_blend(read(at, columns[0]), read(at, columns[1]), right) for at in rows)
    return _blend(upper, lower, down)


@lowers("CropAndResize")
def crop_and_resize(
    images: tf.Tensor,
    boxes: tf.Tensor,
    which: tf.Tensor,
    size: tf.Tensor,
    method: bytes,
    extrapolation_value: float,
) -> tf.Tensor:
    def positions(axis: int) -> tuple[tf.Tensor, tf.Tensor]:
        start, stop = column(boxes[:, axis]), column(boxes[:, axis + 2])
        last, gaps = (tf.cast(n - 1, tf.float32) for n in (sizes(images)[axis + 1], size[axis]))
        spread = start * last + floats(size[axis]) * ((stop - start) * last / tf.maximum(gaps, 1))
        at = tf.expand_dims(tf.where(gaps > 0, spread, 0.5 * (start + stop) * last), 2 - axis)
        return at, (at >= 0) & (at <= last)

    (y, has_row), (x, has_column) = positions(0), positions(1)
    crops = _sample(_reader(images, which, 0.0), y, x, method, reads_past=False)
    return tf.where(column(has_row & has_column), crops, extrapolation_value)


@lowers("CropAndResizeGradImage")
def crop_grad_for_images(
    dy: tf.Tensor, boxes: tf.Tensor, which: tf.Tensor, shape: tf.Tensor, T: tf.DType, method: bytes
) -> tf.Tensor:
    options = boxes, which, tf.shape(dy)[1:3], method, 0.0
    blank = tf.zeros([*tf.unstack(shape, 4)[:3], sizes(dy)[3]], T)
    return backward(lambda images: crop_and_resize(images, *options), blank, dy)


@lowers("CropAndResizeGradBoxes")
def crop_grad_for_boxes(
    dy: tf.Tensor, images: tf.Tensor, boxes: tf.Tensor, which: tf.Tensor, method: bytes
) -> tf.Tensor:
    options = which, tf.shape(dy)[1:3], method, 0.0
    return backward(lambda boxes: crop_and_resize(images, boxes, *options), boxes, dy)


@lowers("ExtractGlimpseV2", applies=lambda node: node.attrs["noise"] == b"zero")
def glimpses(
    images: tf.Tensor, size: tf.Tensor, offsets: tf.Tensor, centered: bool, normalized: bool
) -> tf.Tensor:
    extent, half = tf.cast(tf.shape(images)[1:3], tf.float32), tf.cast(size, tf.float32) / 2
    if normalized and centered:
        offsets = offsets * extent / 2 + extent / 2 - half
    elif normalized:
        offsets *= extent
    elif centered:
        offsets += extent / 2
    corners = tf.cast(tf.cast(offsets, tf.int32), tf.float32)
    y, x = (column(corners[:, axis]) + floats(size[axis]) for axis in (0, 1))
    read = _reader(images, tf.range(sizes(images)[0]), 0.0)
    return tf.stop_gradient(read(column(y), tf.expand_dims(x, 1)))


def _folded(at: tf.Tensor, length: tf.Tensor, mode: bytes) -> tf.Tensor:
    """Where a position outside the image reads from."""
    if mode == b"CONSTANT":
        return at
    last = length - 1
    if mode == b"REFLECT":
        phase = at - 2 * length * tf.floor(at / (2 * length))
        moved = tf.where(phase < length, phase, 2 * length - 1 - phase)
        # Left of the image, the kernel takes the other branch at the turning point itself.
        moved = tf.where((at < 0) & (phase == length), last, moved)
    elif mode == b"WRAP":
        period = tf.maximum(last, 1)
        turns = tf.where(at < 0, -tf.floor(-at / period) - 1, tf.floor(at / period))
        moved = at - length * turns
    else:
        moved = at
    return clip(tf.where((at < 0) | (at > last), moved, at), 0.0, last)


@lowers("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def warp(
    images: tf.Tensor,
    transforms: tf.Tensor,
    size: tf.Tensor,
    fill: tf.Tensor | float = 0.0,
    *,
    interpolation: bytes,
    fill_mode: bytes,
) -> tf.Tensor:
    batch, height, width, _ = sizes(images)
    a = [tf.reshape(entry, [-1, 1, 1]) for entry in tf.unstack(transforms, 8, 1)]
    rows, columns = column(floats(size[0])), floats(size[1])
    x, y, depth = (p * columns + q * rows + r for p, q, r in (a[:3], a[3:6], (*a[6:], 1.0)))
    y = _folded(y / depth, tf.cast(height, tf.float32), fill_mode)
    x = _folded(x / depth, tf.cast(width, tf.float32), fill_mode)
    fill = tf.cast(tf.cast(fill, images.dtype), tf.float32)
    warped = _sample(_reader(images, tf.range(batch), fill), y, x, interpolation, reads_past=True)
    return tf.cast(tf.where(column(depth == 0), fill, warped), images.dtype)
