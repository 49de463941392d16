"""Image resizing, one axis at a time: by gathers of the pixels that the kernel reads."""

import math
from collections.abc import Callable

import tensorflow as tf

from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import (
    backward,
    clip,
    column,
    floats,
    is_float,
    masked,
    product,
    sizes,
)


def _scale(length: tf.Tensor, size: tf.Tensor, align_corners: bool) -> tf.Tensor:
    spare = tf.cast(size > 1, tf.int32) if align_corners else 0
    # The same, but no constant: optimisers multiply by a constant's reciprocal, which rounds twice.
    size = tf.minimum(size, size + length)
    return tf.cast(length - spare, tf.float32) / tf.cast(size - spare, tf.float32)


def _sources(
    length: tf.Tensor, count: tf.Tensor, align_corners: bool, half_pixel_centers: bool
) -> tf.Tensor:
    """Where each new pixel lies among the old ones."""
    shift = 0.5 * half_pixel_centers
    scaled = (floats(count) + shift) * _scale(length, count, align_corners)
    # A fused multiply-add would round otherwise, so the maximum stands between the two.
    return tf.maximum(scaled, 0.0) - shift


def _neighbours(
    length: tf.Tensor, count: tf.Tensor, align_corners: bool, half_pixel_centers: bool
) -> list[tf.Tensor]:
    """For each new pixel: the old ones on either side, and the weight of the second."""
    source = _sources(length, count, align_corners, half_pixel_centers)
    sides = (tf.cast(side, tf.int32) for side in (tf.floor(source), tf.math.ceil(source)))
    return [*(clip(side, 0, length - 1) for side in sides), source - tf.floor(source)]


@lowers("ResizeBilinear")
def resize_bilinear(
    images: tf.Tensor, size: tf.Tensor, align_corners: bool, half_pixel_centers: bool
) -> tf.Tensor:
    result = tf.cast(images, tf.float32)
    for axis in (2, 1):  # Columns first, as the kernel does.
        below, above, weight = _neighbours(
            tf.shape(images)[axis], size[axis - 1], align_corners, half_pixel_centers
        )
        start, end = (tf.gather(result, pixels, axis=axis) for pixels in (below, above))
        result = start + (end - start) * tf.reshape(weight, [-1] + [1] * (3 - axis))
    return result


@lowers("ResizeBilinearGrad")
def resize_bilinear_grad(
    dy: tf.Tensor, images: tf.Tensor, align_corners: bool, half_pixel_centers: bool
) -> tf.Tensor:
    for axis, order in ((1, [1, 0, 2, 3]), (2, [2, 1, 0, 3])):
        length = tf.shape(images)[axis]
        below, above, weight = _neighbours(
            length, tf.shape(dy)[axis], align_corners, half_pixel_centers
        )
        rows = tf.transpose(dy, order)
        weight = tf.reshape(weight, [-1, 1, 1, 1])
        shares = tf.concat([rows * (1 - weight), rows * weight], 0)
        dy = tf.transpose(
            tf.math.unsorted_segment_sum(shares, tf.concat([below, above], 0), length), order
        )
    return tf.cast(dy, images.dtype)


@lowers("ResizeNearestNeighbor")
def resize_nearest_neighbor(
    images: tf.Tensor, size: tf.Tensor, align_corners: bool, half_pixel_centers: bool
) -> tf.Tensor:
    result = images
    for axis in (1, 2):
        length, count = tf.shape(images)[axis], size[axis - 1]
        positions = tf.cast(tf.range(count), tf.float32) + (0.5 if half_pixel_centers else 0.0)
        source = positions * _scale(length, count, align_corners)
        nearest = tf.cast(tf.floor(source + 0.5 if align_corners else source), tf.int32)
        result = tf.gather(result, tf.minimum(nearest, length - 1), axis=axis)
    return result


# For each new row or column: the old ones that it is mixed from, and their weights.
Taps = tuple[tf.Tensor, tf.Tensor]


def _mixed(images: tf.Tensor, taps: Callable[[int, tf.Tensor], Taps]) -> tf.Tensor:
    """``taps`` gets 0 and the old height, then 1 and the old width."""
    result = tf.cast(images, tf.float32)
    for axis in (0, 1):
        dims = sizes(result)
        length = tf.convert_to_tensor(dims[axis + 1])
        pixels, weights = taps(axis, length)
        rows = tf.reshape(result, [product(dims[: axis + 1]), length, product(dims[axis + 2 :])])
        read = tf.gather(rows, clip(tf.cast(pixels, tf.int32), 0, length - 1), axis=1)
        dims[axis + 1] = sizes(weights)[0]
        result = tf.reshape(tf.reduce_sum(read * column(weights), 2), dims)
    return result


def _normalised(weights: tf.Tensor) -> tf.Tensor:
    total = tf.reduce_sum(weights, 1, keepdims=True)
    return weights / tf.where(tf.abs(total) > 1e-35, total, 1.0)


def _cubic(x: tf.Tensor, a: float = -0.5) -> tf.Tensor:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((x - 5) * x + 8) * x * a - 4 * a
    return tf.where(x < 1, near, tf.where(x < 2, far, 0.0))


@lowers("ResizeBicubic")
def resize_bicubic(
    images: tf.Tensor, size: tf.Tensor, align_corners: bool, half_pixel_centers: bool
) -> tf.Tensor:
    def taps(axis: int, length: tf.Tensor) -> Taps:
        offsets = tf.constant([-1.0, 0.0, 1.0, 2.0])
        source = _sources(length, size[axis], align_corners, half_pixel_centers)
        whole = column(tf.floor(source))
        fraction = tf.round((column(source) - whole) * 1024) / 1024  # The kernel has a table.
        pixels, gaps = whole + offsets, tf.abs(offsets - fraction)
        if not half_pixel_centers:
            return pixels, _cubic(gaps, -0.75)
        is_inside = (pixels >= 0) & (pixels < tf.cast(length, tf.float32))
        return pixels, _normalised(masked(is_inside, _cubic(gaps)))

    return _mixed(images, taps)


@lowers("ResizeArea")
def resize_area(images: tf.Tensor, size: tf.Tensor, align_corners: bool) -> tf.Tensor:
    def taps(axis: int, length: tf.Tensor) -> Taps:
        scale, new = _scale(length, size[axis], align_corners), column(floats(size[axis]))
        scale = tf.where(scale > 0, scale, 1 / tf.cast(size[axis], tf.float32))  # A single pixel.
        first = tf.floor(new * scale)
        pixels = first + floats((length - 1) // tf.maximum(size[axis] - 1, 1) + 3)
        overlap = tf.minimum(pixels + 1, (new + 1) * scale) - tf.maximum(pixels, new * scale)
        return tf.where(overlap > 0, pixels, first), tf.maximum(overlap, 0) / scale

    return _mixed(images, taps)


def _lanczos(radius: int) -> Callable[[tf.Tensor], tf.Tensor]:
    def kernel(x: tf.Tensor) -> tf.Tensor:
        angle = math.pi * tf.maximum(x, 1e-3)
        wave = radius * tf.sin(angle) * tf.sin(angle / radius) / (angle * angle)
        return tf.where(x > radius, 0.0, tf.where(x <= 1e-3, 1.0, wave))

    return kernel


def _mitchell(x: tf.Tensor) -> tf.Tensor:
    near, far = (7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return tf.where(x < 1, near, tf.where(x < 2, far, 0.0))


# Each with the distance up to which it is read.
_KERNELS: dict[bytes, tuple[Callable[[tf.Tensor], tf.Tensor], float]] = {
    **{f"lanczos{radius}".encode(): (_lanczos(radius), radius) for radius in (1, 3, 5)},
    b"box": (lambda x: tf.where(x < 0.5, 1.0, tf.where(x == 0.5, 0.5, 0.0)), 1),
    b"gaussian": (lambda x: tf.where(x < 1.5, tf.exp(-2 * x * x), 0.0), 1.5),
    b"keyscubic": (_cubic, 2),
    b"mitchellcubic": (_mitchell, 2),
    b"triangle": (lambda x: tf.maximum(1 - x, 0), 1),
}


@lowers("ScaleAndTranslate")
def scale_and_translate(
    images: tf.Tensor,
    size: tf.Tensor,
    scale: tf.Tensor,
    translation: tf.Tensor,
    kernel_type: bytes,
    antialias: bool,
) -> tf.Tensor:
    kernel, radius = _KERNELS[kernel_type.lower()]
    scale, translation = tf.stop_gradient(scale), tf.stop_gradient(translation)

    def taps(axis: int, length: tf.Tensor) -> Taps:
        step, end = 1 / scale[axis], tf.cast(length, tf.float32)
        width = tf.maximum(step, 1) if antialias else tf.constant(1.0)
        source = column((floats(size[axis]) + 0.5) * step - step * translation[axis])
        is_inside = (source >= 0) & (source <= end)
        first = masked(is_inside, clip(tf.math.ceil(source - radius * width - 0.5), 0.0, end - 1))
        last = clip(tf.floor(source + radius * width - 0.5), 0.0, end - 1)
        count = tf.minimum(2 * tf.cast(tf.math.ceil(radius * width), tf.int32) + 1, length)
        pixels = first + floats(count)
        weights = kernel(tf.abs((pixels + 0.5 - source) * (1 / width)))
        return pixels, _normalised(masked(is_inside & (pixels <= last), weights))

    return _mixed(images, taps)


def _blank(dy: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Resizing is linear, so any image has the same gradient."""
    batch, _, _, depth = sizes(dy)
    return tf.zeros([batch, size[0], size[1], depth], dy.dtype)


@lowers("ResizeNearestNeighborGrad", "ResizeBicubicGrad", applies=is_float)
def resize_grad(
    dy: tf.Tensor, old: tf.Tensor, op: str, align_corners: bool, half_pixel_centers: bool
) -> tf.Tensor:
    resize = resize_bicubic if "Bicubic" in op else resize_nearest_neighbor
    blank, size = tf.zeros_like(old) if "Bicubic" in op else _blank(dy, old), tf.shape(dy)[1:3]
    return backward(lambda x: resize(x, size, align_corners, half_pixel_centers), blank, dy)


@lowers("ScaleAndTranslateGrad")
def scale_and_translate_grad(
    dy: tf.Tensor,
    images: tf.Tensor,
    scale: tf.Tensor,
    shift: tf.Tensor,
    kernel_type: bytes,
    antialias: bool,
) -> tf.Tensor:
    options = tf.shape(dy)[1:3], scale, shift, kernel_type, antialias
    return backward(lambda x: scale_and_translate(x, *options), tf.zeros_like(images), dy)
