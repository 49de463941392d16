"""Projective transforms of images.

TensorFlow warps the gradient by the inverse transform. That is the transpose of the op only when
the transform moves whole pixels about.
"""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._autodiff import pullback
from gradients.ops._grids import Size, reshape, sizes
from gradients.registry import Forward, gradient

# Images get a frame of fill values, wide enough to hold both neighbours of a point far outside.
_FRAME = 2

_STOCK = "wrong unless whole pixels move; None for the transforms"


@gradient("ImageProjectiveTransformV2", stock=_STOCK)
@gradient("ImageProjectiveTransformV3", stock=f"{_STOCK} and the fill value", keeps_tensors=True)
def projective_transform(forward: Forward, grad: tf.Tensor) -> Any:
    """Sends each pixel's gradient back to the pixels that it read, by their weights.

    The fill value gets what was read outside, and the transforms get the slope of the bilinear
    surface times the derivative of the place that was read.
    """
    dtype = forward.inputs[0].dtype
    if not dtype.is_floating:
        return [None] * len(forward.inputs)
    transpose = _nearest if forward.attr("interpolation") == "NEAREST" else _bilinear
    grad = tf.cast(grad, tf.float64 if dtype == tf.float64 else tf.float32)
    d_images, d_transforms, d_fill = transpose(forward, grad)
    grads = [None if d_images is None else tf.cast(d_images, dtype), d_transforms, None]
    if len(forward.inputs) == 4:
        grads.append(None if d_fill is None else tf.cast(d_fill, tf.float32))
    return grads


def _needs_fill(forward: Forward) -> bool:
    return len(forward.inputs) == 4 and forward.needs(3)


def _nearest(forward: Forward, grad: tf.Tensor) -> tuple[Any, Any, Any]:
    images, transforms = forward.inputs[:2]
    batch, height, width, channels = sizes(images, 4)
    count = batch * height * width
    # Warping the pixels' numbers rounds exactly as the op did; the fill value is number 0.
    numbers = raw.ImageProjectiveTransformV3(
        images=reshape(tf.range(1, count + 1), batch, height, width, 1),
        transforms=transforms,
        output_shape=sizes(grad, 4)[1:3],
        fill_value=0.0,
        interpolation="NEAREST",
        fill_mode=forward.attr("fill_mode"),
    )
    numbers = raw.Squeeze(input=numbers, axis=[3])
    totals = raw.UnsortedSegmentSum(data=grad, segment_ids=numbers, num_segments=count + 1)
    d_images = reshape(totals[1:], batch, height, width, channels)
    return d_images, raw.ZerosLike(x=transforms), raw.Sum(input=totals[0], axis=0)


def _bilinear(forward: Forward, grad: tf.Tensor) -> tuple[Any, Any, Any]:
    images, transforms = forward.inputs[:2]
    batch, height, width, channels = sizes(images, 4)
    _, down, across, _ = sizes(grad, 4)
    tall, wide = height + 2 * _FRAME, width + 2 * _FRAME
    count, outputs = batch * tall * wide, batch * down * across
    grad = reshape(grad, outputs, channels)
    frame = [[0, 0], [_FRAME, _FRAME], [_FRAME, _FRAME], [0, 0]]

    def corners(transforms: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Each output pixel's top left source in the framed images, and the weights of all four."""
        y, x = _places(transforms, (down, across), (height, width), forward.attr("fill_mode"))
        top, left = raw.Floor(x=y), raw.Floor(x=x)
        origins = reshape(tf.range(batch) * (tall * wide) + _FRAME * (wide + 1), batch, 1, 1)
        sources = origins + (tf.cast(top, tf.int32) * wide + tf.cast(left, tf.int32))
        lower, right = tf.cast(y - top, grad.dtype), tf.cast(x - left, grad.dtype)
        weights = [a * b for a in (1 - lower, lower) for b in (1 - right, right)]
        spread = (raw.BroadcastTo(input=w, shape=[batch, down, across]) for w in weights)
        return reshape(sources, outputs), [reshape(w, outputs) for w in spread]

    def warp(transforms: tf.Tensor) -> tf.Tensor:
        fill = forward.inputs[3] if len(forward.inputs) == 4 else 0.0
        framed = raw.PadV2(
            input=tf.cast(images, grad.dtype),
            paddings=frame,
            constant_values=tf.cast(fill, grad.dtype),
        )
        pixels = reshape(framed, count, channels)
        sources, weights = corners(transforms)
        terms = [
            raw.GatherV2(params=pixels, indices=sources + shift, axis=0) * weight[:, None]
            for shift, weight in zip((0, 1, wide, wide + 1), weights, strict=True)
        ]
        return raw.AddN(inputs=terms)

    d_images = d_transforms = d_fill = None
    if forward.needs(0) or _needs_fill(forward):
        sources, weights = corners(transforms)
        totals = _scatter(grad, sources, weights, count, wide)
        totals = reshape(totals, batch, tall, wide * channels)
        start = [0, _FRAME, _FRAME * channels]
        d_images = raw.Slice(input=totals, begin=start, size=[batch, height, width * channels])
        d_images = reshape(d_images, batch, height, width, channels)
        if _needs_fill(forward):
            d_frame = reshape(totals, batch, tall, wide, channels) - tf.pad(d_images, frame)
            d_fill = raw.Sum(input=d_frame, axis=[0, 1, 2, 3])
    if forward.needs(1):
        (d_transforms,) = pullback(warp, [transforms], grad)
    return d_images, d_transforms, d_fill


def _scatter(
    grad: tf.Tensor, sources: tf.Tensor, weights: list[tf.Tensor], count: Size, width: Size
) -> tf.Tensor:
    """Add the weighted rows of ``grad`` to four neighbours among ``count`` flat pixels."""
    outputs = sizes(grad, 2)[0]
    # All four go to the top left pixel, and are then moved as a whole: that shares the indices.
    margin = width + 1
    indices = raw.Pack(values=[sources + margin, tf.range(outputs)], axis=1)
    shape = tf.cast([margin + count, outputs], tf.int64)
    terms = []
    for shift, weight in zip((0, 1, width, width + 1), weights, strict=True):
        term = raw.SparseTensorDenseMatMul(
            a_indices=indices, a_values=weight, a_shape=shape, b=grad
        )
        terms.append(raw.Slice(input=term, begin=[margin - shift, 0], size=[count, -1]))
    return raw.AddN(inputs=terms)


def _places(
    transforms: tf.Tensor, output: tuple[Size, Size], image: tuple[Size, Size], fill_mode: str
) -> list[tf.Tensor]:
    """The y and the x that each output pixel reads, in the kernel's own float32 arithmetic."""
    t = raw.Unpack(value=reshape(transforms, -1, 8, 1, 1), num=8, axis=1)
    y, x = (tf.cast(tf.range(size), tf.float32) for size in output)
    y = y[:, None]
    depth = t[6] * x + t[7] * y + 1
    finite = raw.NotEqual(x=depth, y=0.0)
    depth = raw.SelectV2(condition=finite, t=depth, e=1.0)
    places = []
    for (a, b, c), size in zip((t[3:6], t[:3]), image, strict=True):
        at = _fold((a * x + b * y + c) / depth, tf.cast(size, tf.float32), fill_mode)
        # The comparison also keeps NaN from becoming an index.
        places.append(raw.SelectV2(condition=finite & (at > -_FRAME), t=at, e=float(-_FRAME)))
    return places


def _fold(at: tf.Tensor, size: tf.Tensor, fill_mode: str) -> tf.Tensor:
    """Bring a coordinate into the image, or for ``CONSTANT`` no further out than the frame."""
    if fill_mode == "CONSTANT":
        return raw.Minimum(x=at, y=size)
    if fill_mode == "REFLECT":
        at -= 2 * size * raw.Floor(x=at / (2 * size))
        at = raw.SelectV2(condition=at < size, t=at, e=2 * size - 1 - at)
    elif fill_mode == "WRAP":
        # The kernel counts laps of size - 1 pixels, but takes off size pixels for each.
        laps = raw.Floor(x=raw.Abs(x=at) / raw.Maximum(x=size - 1, y=1.0))
        at += size * tf.where(at < 0, laps + 1, tf.where(at > size - 1, -laps, 0))
    return raw.Minimum(x=raw.Maximum(x=at, y=0.0), y=size - 1)
