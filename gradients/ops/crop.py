"""Cutting boxes, glimpses and patches out of images."""

import math
from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._autodiff import pullback
from gradients.ops._grids import Size, reshape, sizes
from gradients.registry import Forward, gradient


@gradient("CropAndResize", stock="wrong for the boxes with `nearest`; None for bfloat16")
def crop_and_resize(forward: Forward, grad: tf.Tensor) -> Any:
    """Uses TensorFlow's kernels, but gives the boxes of `nearest` a gradient of zero."""
    images, boxes, owners, _ = forward.inputs
    d_images = None
    if images.dtype.is_floating and forward.needs(0):
        d_images = raw.CropAndResizeGradImage(
            grads=grad,
            boxes=boxes,
            box_ind=owners,
            image_size=sizes(images, 4),
            T=tf.float32 if images.dtype == tf.bfloat16 else images.dtype,
            method=forward.attr("method"),
        )
        d_images = tf.cast(d_images, images.dtype)
    return d_images, _boxes_gradient(forward, images, grad), None, None


@gradient("CropAndResizeGradImage", stock="raises")
def crop_and_resize_grad_image(forward: Forward, grad: tf.Tensor) -> Any:
    """Crops the upstream gradient as the images were, with zeros outside."""
    d_crops, boxes, owners, _ = forward.inputs
    size, method = sizes(d_crops, 4)[1:3], forward.attr("method")
    crops = raw.CropAndResize(
        image=grad, boxes=boxes, box_ind=owners, crop_size=size, method=method
    )
    return crops, _boxes_gradient(forward, grad, d_crops), None, None


def _boxes_gradient(forward: Forward, images: tf.Tensor, d_crops: tf.Tensor) -> tf.Tensor | None:
    boxes, owners = forward.inputs[1:3]
    if not forward.needs(1):
        return None
    if forward.attr("method") == "nearest":
        return raw.ZerosLike(x=boxes)
    return raw.CropAndResizeGradBoxes(grads=d_crops, image=images, boxes=boxes, box_ind=owners)


@gradient("CropAndResizeGradBoxes", stock="raises")
def crop_and_resize_grad_boxes(forward: Forward, grad: tf.Tensor) -> Any:
    """Differentiates bilinear cropping, written with gathers, twice."""
    d_crops, images, boxes, owners = forward.inputs
    size = sizes(d_crops, 4)[1:3]

    def d_boxes(d_crops: tf.Tensor, images: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
        return pullback(lambda boxes: _crop(images, boxes, owners, size), [boxes], d_crops)[0]

    dd_crops, d_images, dd_boxes = pullback(
        d_boxes, [d_crops, tf.cast(images, tf.float32), boxes], grad
    )
    d_images = tf.cast(d_images, images.dtype) if images.dtype.is_floating else None
    return dd_crops, d_images, dd_boxes, None


def _crop(images: tf.Tensor, boxes: tf.Tensor, owners: tf.Tensor, size: list[Size]) -> tf.Tensor:
    batch, height, width, channels = sizes(images, 4)
    top, left, bottom, right = raw.Split(axis=1, value=reshape(boxes, -1, 4), num_split=4)
    pixels = reshape(images, batch * height * width, channels)
    first_rows = reshape(owners, -1, 1) * height
    terms = []
    for rows, row_weights in _neighbours(top, bottom, height, size[0]):
        for columns, column_weights in _neighbours(left, right, width, size[1]):
            sources = (first_rows + rows)[:, :, None] * width + columns[:, None]
            weights = row_weights[:, :, None] * column_weights[:, None]
            terms.append(raw.GatherV2(params=pixels, indices=sources, axis=0) * weights[..., None])
    return raw.AddN(inputs=terms)


def _neighbours(start: tf.Tensor, end: tf.Tensor, size: Size, count: Size) -> list[Any]:
    """For each box and sample along one axis, the pixel on either side and its weight."""
    last, count = tf.cast(size - 1, tf.float32), tf.cast(count, tf.float32)
    step = (end - start) * raw.DivNoNan(x=last, y=count - 1)
    at = tf.where(count > 1, start * last + tf.range(count) * step, 0.5 * (start + end) * last)
    inside = (at >= 0) & (at <= last)
    at, weight = tf.where(inside, at, 0), tf.cast(inside, tf.float32)
    below, above = raw.Floor(x=at), raw.Ceil(x=at)
    share = at - below
    return [(tf.cast(below, tf.int32), weight - share), (tf.cast(above, tf.int32), share)]


@gradient("ExtractGlimpse", stock="None", keeps_tensors=True)
@gradient("ExtractGlimpseV2", stock="raises")
def extract_glimpse(forward: Forward, grad: tf.Tensor) -> Any:
    """Sends each pixel's gradient back to where it was read; noise is differentiated as drawn.

    The op itself finds the places, from an image of coordinates. Offsets are rounded to whole
    pixels, so their gradient is zero.
    """
    images, size, offsets = forward.inputs
    batch, height, width, channels = sizes(images, 4)
    grid = tf.stack(tf.meshgrid(tf.range(height), tf.range(width), indexing="ij"), axis=2)
    places = getattr(raw, forward.type)(
        input=raw.BroadcastTo(input=tf.cast(grid + 1, tf.float32), shape=[batch, height, width, 2]),
        size=size,
        offsets=offsets,
        centered=forward.attr("centered"),
        normalized=forward.attr("normalized"),
        uniform_noise=False,
        noise="zero",
    )
    rows, columns = raw.Unpack(value=tf.cast(places, tf.int32) - 1, num=2, axis=3)
    sources = (reshape(tf.range(batch), batch, 1, 1) * height + rows) * width + columns
    d_images = raw.UnsortedSegmentSum(
        data=grad, segment_ids=tf.where(rows < 0, -1, sources), num_segments=batch * height * width
    )
    d_images = reshape(d_images, batch, height, width, channels)
    noise = forward.attr("noise") or ("uniform" if forward.attr("uniform_noise") else "gaussian")
    if noise != "zero":
        outside = rows[..., None] < 0
        noisy = raw.Any(input=outside, axis=[1, 2], keep_dims=True)
        drawn = tf.where(outside, forward.outputs[0], 0)
        redraw = _uniform_noise if noise == "uniform" else _gaussian_noise
        d_images += pullback(
            lambda x: redraw(tf.where(noisy, x, 0), drawn), [images], tf.where(outside, grad, 0)
        )[0]
    return d_images, None, raw.ZerosLike(x=offsets)


def _rescaled(drawn: tf.Tensor, origin: tf.Tensor, unit: tf.Tensor) -> tf.Tensor:
    return origin + unit * raw.StopGradient(input=raw.DivNoNan(x=drawn - origin, y=unit))


def _uniform_noise(images: tf.Tensor, drawn: tf.Tensor) -> tf.Tensor:
    low, high = (op(input=images, axis=[1, 2, 3], keep_dims=True) for op in (raw.Min, raw.Max))
    return _rescaled(drawn, low, high - low)


def _gaussian_noise(images: tf.Tensor, drawn: tf.Tensor) -> tf.Tensor:
    low, high, mean = (
        op(input=images, axis=[1, 2], keep_dims=True) for op in (raw.Min, raw.Max, raw.Mean)
    )
    variance = raw.Mean(input=raw.Square(x=images - mean), axis=[1, 2], keep_dims=True)
    free = _rescaled(drawn, mean, raw.Sqrt(x=tf.where(variance > 0, variance, 1)))
    return tf.where(drawn <= low, low, tf.where(drawn >= high, high, free))


@gradient("ExtractImagePatches", stock="wrong beyond 2²⁴ pixels an image")
@gradient("ExtractVolumePatches", stock="raises for unknown sizes")
def extract_patches(forward: Forward, grad: tf.Tensor) -> Any:
    """Adds up the gradients of each pixel's copies, which the op finds from integer positions."""
    flat = forward.type == "ExtractImagePatches"
    batch, *extent, channels = sizes(forward.inputs[0], 4 if flat else 5)
    count = math.prod(extent)
    numbers = reshape(tf.range(1, count + 1), 1, *extent, 1)
    attrs = {name: forward.attr(name) for name in ("ksizes", "strides", "padding")}
    if flat:
        copies = raw.ExtractImagePatches(images=numbers, rates=forward.attr("rates"), **attrs)
    else:
        copies = raw.ExtractVolumePatches(input=numbers, **attrs)
    by_copy = raw.Transpose(x=reshape(grad, batch, tf.size(copies), channels), perm=[1, 0, 2])
    totals = raw.UnsortedSegmentSum(
        data=by_copy, segment_ids=reshape(copies, -1) - 1, num_segments=count
    )
    return reshape(raw.Transpose(x=totals, perm=[1, 0, 2]), batch, *extent, channels)
