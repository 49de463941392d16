"""Resizing. Each op is linear in the images, so the gradient of its gradient is the op again."""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._autodiff import pullback
from gradients.ops._grids import Size, resample, reshape, sizes
from gradients.registry import Forward, gradient


def _sampling(forward: Forward) -> dict[str, bool]:
    return {name: forward.attr(name) for name in ("align_corners", "half_pixel_centers")}


def _size(images: tf.Tensor) -> list[Size]:
    return sizes(images, 4)[1:3]


@gradient("ResizeBilinearGrad", stock="None", keeps_tensors=True)
@gradient("ResizeBicubicGrad", "ResizeNearestNeighborGrad", stock="raises")
def resize_grad(forward: Forward, grad: tf.Tensor) -> Any:
    """Resizes the upstream gradient as the images were resized."""
    op = getattr(raw, forward.type.removesuffix("Grad"))
    return op(images=grad, size=_size(forward.inputs[0]), **_sampling(forward)), None


@gradient("ResizeBilinear", stock="garbage under XLA unless the images are float32")
@gradient("ResizeBicubic", stock="None for float16 and bfloat16")
def resize(forward: Forward, grad: tf.Tensor) -> Any:
    """Runs TensorFlow's kernel in float32, as the op itself does."""
    images = forward.inputs[0]
    if not images.dtype.is_floating:
        return None, None
    kernel = getattr(raw, f"{forward.type}Grad")
    d_images = kernel(grads=grad, original_image=tf.cast(images, tf.float32), **_sampling(forward))
    return tf.cast(d_images, images.dtype), None


@gradient("ResizeArea", stock="raises")
def resize_area(forward: Forward, grad: tf.Tensor) -> Any:
    """Spreads each pixel's gradient over the pixels that it covers, by the share of each."""
    images = forward.inputs[0]
    if not images.dtype.is_floating:
        return None, None
    height, width = _size(images)
    corners = forward.attr("align_corners")
    rows = _spread(raw.Transpose(x=grad, perm=[1, 2, 0, 3]), height, corners)
    columns = _spread(raw.Transpose(x=rows, perm=[1, 0, 2, 3]), width, corners)
    return tf.cast(raw.Transpose(x=columns, perm=[2, 1, 0, 3]), images.dtype), None


def _spread(grad: tf.Tensor, size: Size, align_corners: bool) -> tf.Tensor:
    """The transpose of an area resize of the first axis from ``size`` pixels."""
    count = tf.cast(sizes(grad, 4)[0], tf.float32)
    trim = tf.cast((count > 1) & (size > 1), tf.float32) if align_corners else 0.0
    span = (tf.cast(size, tf.float32) - trim) / (count - trim)
    start, end = tf.range(count)[:, None] * span, (tf.range(count)[:, None] + 1) * span
    pixels = raw.Floor(x=start) + tf.range(raw.Ceil(x=span) + 1)
    overlap = raw.Minimum(x=pixels + 1, y=end) - raw.Maximum(x=pixels, y=start)
    # Windows that run over the end read the last pixel again.
    targets = tf.where(overlap > 0, raw.Minimum(x=tf.cast(pixels, tf.int32), y=size - 1), -1)
    shares = grad[:, None] * reshape(overlap / span, *sizes(pixels, 2), 1, 1, 1)
    return raw.UnsortedSegmentSum(data=shares, segment_ids=targets, num_segments=size)


@gradient(
    "ScaleAndTranslate", stock="None for scale and translation; raises unless images are float32"
)
def scale_and_translate(forward: Forward, grad: tf.Tensor) -> Any:
    """Also differentiates the normalised kernel weights, for the scale and the translation."""
    images, _, scale, translation = forward.inputs
    wide = tf.cast(images, tf.float32)
    d_images = None
    if images.dtype.is_floating and forward.needs(0):
        d_images = raw.ScaleAndTranslateGrad(
            grads=grad,
            original_image=wide,
            scale=scale,
            translation=translation,
            **_kernel(forward),
        )
        d_images = tf.cast(reshape(d_images, *sizes(images, 4)), images.dtype)
    return d_images, None, *_placement_gradients(forward, wide, grad)


@gradient("ScaleAndTranslateGrad", stock="raises")
def scale_and_translate_grad(forward: Forward, grad: tf.Tensor) -> Any:
    """Scales and translates the upstream gradient as the images were."""
    d_resized, _, scale, translation = forward.inputs
    resized = raw.ScaleAndTranslate(
        images=grad, size=_size(d_resized), scale=scale, translation=translation, **_kernel(forward)
    )
    return resized, None, *_placement_gradients(forward, grad, d_resized)


def _kernel(forward: Forward) -> dict[str, Any]:
    return {name: forward.attr(name) for name in ("kernel_type", "antialias")}


def _placement_gradients(forward: Forward, images: tf.Tensor, grad: tf.Tensor) -> list[Any]:
    if not (forward.needs(2) or forward.needs(3)):
        return [None, None]
    radius, kernel = _KERNELS[forward.attr("kernel_type").lower()]

    def along(axis: int, x: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
        # Derivatives of the kernels cancel badly in float32.
        scale, shift, size, count = (
            tf.cast(n, tf.float64) for n in (scale, shift, sizes(x, 4)[axis], sizes(grad, 4)[axis])
        )
        blur = tf.maximum(1 / scale, 1) if forward.attr("antialias") else tf.ones_like(scale)
        centre = (tf.range(count)[:, None] + 0.5 - shift) / scale
        taps = tf.range(2 * raw.Ceil(x=radius * blur) + 1)
        pixels = raw.StopGradient(input=raw.Ceil(x=centre - radius * blur - 0.5) + taps)
        offset = (pixels + 0.5 - centre) / blur
        read = (pixels >= 0) & (pixels < size) & (centre >= 0) & (centre <= size)
        # Not Abs, whose slope of 0 at 0 belongs to neither side.
        distance = tf.where(offset < 0, -offset, offset)
        weights = tf.where(read & (offset < radius), kernel(distance), 0)
        weights = raw.DivNoNan(x=weights, y=raw.Sum(input=weights, axis=1, keep_dims=True))
        return resample(x, axis, tf.cast(pixels, tf.int32), weights)

    def placed(scale: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
        return along(2, along(1, images, scale[0], shift[0]), scale[1], shift[1])

    return pullback(placed, forward.inputs[2:], grad)


def _sinc(x: tf.Tensor) -> tf.Tensor:
    small = x < 1e-3
    angle = math.pi * tf.where(small, tf.ones_like(x), x)
    return tf.where(small, 1 - (math.pi**2 / 6) * x * x, raw.Sin(x=angle) / angle)


def _lanczos(radius: int, x: tf.Tensor) -> tf.Tensor:
    return _sinc(x) * _sinc(x / radius)


def _cubic(b: float, c: float, x: tf.Tensor) -> tf.Tensor:
    """The Mitchell-Netravali family."""
    near = ((12 - 9 * b - 6 * c) * x + (12 * b + 6 * c - 18)) * x * x + (6 - 2 * b)
    far = (((-b - 6 * c) * x + (6 * b + 30 * c)) * x - (12 * b + 48 * c)) * x + (8 * b + 24 * c)
    return tf.where(x < 1, near, far) / 6


# The radius of each kernel, and its value at a distance within it.
_KERNELS: dict[str, tuple[float, Callable[[tf.Tensor], tf.Tensor]]] = {
    **{f"lanczos{n}": (n, functools.partial(_lanczos, n)) for n in (1, 3, 5)},
    "gaussian": (1.5, lambda x: raw.Exp(x=-2 * x * x) * tf.cast(x < 1.5, x.dtype)),
    "box": (1, lambda x: (1 + raw.Sign(x=0.5 - x)) / 2),
    "triangle": (1, lambda x: 1 - x),
    "keyscubic": (2, functools.partial(_cubic, 0, 1 / 2)),
    "mitchellcubic": (2, functools.partial(_cubic, 1 / 3, 1 / 3)),
}
