"""Pooling. A max pool's gradient is linear in what comes in, and flat in the images."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._grids import (
    at_least,
    channels_first,
    channels_last,
    integers,
    resample,
    reshape,
    same_padding,
    sizes,
    take,
    window_maxima,
)
from gradients.registry import Forward, gradient


def _unpool(
    images: tf.Tensor, pooled: tf.Tensor, grad: tf.Tensor, size: Any, strides: Any, padding: str
) -> tf.Tensor:
    return raw.MaxPoolGrad(
        orig_input=images,
        orig_output=pooled,
        grad=grad,
        ksize=[1, *size, 1],
        strides=[1, *strides, 1],
        padding=padding,
    )


@gradient("MaxPool", "MaxPoolV2", stock="raises when pooling across channels")
def max_pool(forward: Forward, grad: tf.Tensor) -> Any:
    """Treats a window across channels as one across columns."""
    images, *settings = forward.inputs
    if forward.attr("data_format") != "NHWC":
        return forward.stock(grad)
    depth = integers(settings[0], 4)[3] if settings else forward.attr("ksize")[3]
    if not isinstance(depth, int):  # The shapes may still tell.
        depth = sizes(images, 4)[3] // at_least(sizes(grad, 4)[3], 1)
    if not isinstance(depth, int) or depth <= 1:
        return forward.stock(grad)
    span = [1, depth]
    pooled, grad = (reshape(x, -1, 1, 1, 1) for x in (forward.outputs[0], grad))
    d_images = _unpool(reshape(images, -1, *span, 1), pooled, grad, span, span, "VALID")
    return reshape(d_images, *sizes(images, 4)), *[None] * len(settings)


@gradient("MaxPool3D", stock="gives the whole gradient to every value within 1e-5 of the maximum")
def max_pool3d(forward: Forward, grad: tf.Tensor) -> Any:
    """Pools planes and then depth with the 2-D kernels, which pick one maximum."""
    images, pooled = forward.inputs[0], forward.outputs[0]
    transposed = forward.attr("data_format") == "NCDHW"
    if transposed:
        images, pooled, grad = (channels_last(x, 5) for x in (images, pooled, grad))
    spatial = slice(2, 5) if transposed else slice(1, 4)
    size, strides = forward.attr("ksize")[spatial], forward.attr("strides")[spatial]
    padding = forward.attr("padding")
    batch, depth, height, width, channels = sizes(images, 5)
    _, layers, down, across, _ = sizes(grad, 5)
    planes = reshape(images, batch * depth, height, width, channels)
    peaks = raw.MaxPool(
        input=planes, ksize=[1, *size[1:], 1], strides=[1, *strides[1:], 1], padding=padding
    )
    stacked = reshape(peaks, batch, depth, down * across, channels)
    pooled, grad = (reshape(x, batch, layers, down * across, channels) for x in (pooled, grad))
    d_peaks = _unpool(stacked, pooled, grad, [size[0], 1], [strides[0], 1], padding)
    d_peaks = reshape(d_peaks, batch * depth, down, across, channels)
    d_planes = _unpool(planes, peaks, d_peaks, size[1:], strides[1:], padding)
    d_images = reshape(d_planes, batch, depth, height, width, channels)
    return channels_first(d_images, 5) if transposed else d_images


@gradient(
    "MaxPoolGrad",
    "MaxPoolGradV2",
    stock="wrong in a graph when the pool keeps the size; raises for explicit paddings",
)
def max_pool_grad(forward: Forward, grad: tf.Tensor) -> Any:
    """Reads the upstream gradient at the maxima, from images that are padded beforehand.

    Given an input of the size of its result, TensorFlow's CPU kernel clears that input first.
    """
    images, pooled, _, *settings = forward.inputs
    padding, layout = forward.attr("padding"), forward.attr("data_format")
    if padding != "EXPLICIT" and not images.shape.is_compatible_with(pooled.shape):
        return forward.stock(grad)
    zeros, rest = [raw.ZerosLike(x=images), raw.ZerosLike(x=pooled)], [None] * len(settings)
    size, strides = [integers(x, 4) for x in settings] or map(forward.attr, ("ksize", "strides"))
    if padding == "EXPLICIT":
        flat = forward.attr("explicit_paddings")
        before, after = flat[::2], flat[1::2]
    else:
        axes = list(zip(sizes(images, 4), sizes(pooled, 4), strides, size, strict=True))
        before = [same_padding(*axis) if padding == "SAME" else 0 for axis in axes]
        after = [
            at_least((steps - 1) * stride + reach - extent - start, 0)
            for (extent, steps, stride, reach), start in zip(axes, before, strict=True)
        ]
    paddings = list(zip(before, after, strict=True))
    images = tf.pad(images, paddings, constant_values=-float("inf"))
    grad = raw.Pad(input=grad, paddings=paddings)
    if not all(isinstance(n, int) for n in size):
        if layout == "NCHW":
            images, grad = channels_last(images, 4), channels_last(grad, 4)
        rows, columns = (
            tf.range(sizes(pooled, 4)[axis])[:, None] * strides[axis] + tf.range(size[axis])
            for axis in map(layout.index, "HW")
        )
        selected = take(grad, window_maxima(images, rows, columns)[0])
        selected = channels_first(selected, 4) if layout == "NCHW" else selected
    elif size == [1, 1, 1, 1]:
        selected = grad[tuple(slice(None, None, stride) for stride in strides)]
    else:
        selected = raw.MaxPoolGradGradV2(
            orig_input=images,
            orig_output=pooled,
            grad=grad,
            ksize=size,
            strides=strides,
            padding="VALID",
            data_format=layout,
        )
    return *zeros, selected, *rest


@gradient("MaxPoolGradGradV2", stock="raises")
def max_pool_grad_grad_v2(forward: Forward, grad: tf.Tensor) -> Any:
    """Sends the upstream gradient back to the maxima, as the first gradient did."""
    images, pooled, _, size, strides = forward.inputs
    routed = raw.MaxPoolGradV2(
        orig_input=images,
        orig_output=pooled,
        grad=grad,
        ksize=size,
        strides=strides,
        **{name: forward.attr(name) for name in ("padding", "data_format")},
    )
    return raw.ZerosLike(x=images), raw.ZerosLike(x=pooled), routed, None, None


@gradient("MaxPoolGradWithArgmax", stock="raises")
def max_pool_grad_with_argmax(forward: Forward, grad: tf.Tensor) -> Any:
    """Reads the upstream gradient at the recorded maxima."""
    images, _, positions = forward.inputs
    return raw.ZerosLike(x=images), take(grad, _places_in_batch(forward, positions)), None


@gradient("MaxPoolWithArgmax", stock="raises for float64, and for int32 positions")
def max_pool_with_argmax(forward: Forward, grad: tf.Tensor, *_: Any) -> tf.Tensor:
    """Adds the upstream gradient up at the recorded maxima."""
    images, places = forward.inputs[0], _places_in_batch(forward, forward.outputs[1])
    totals = raw.UnsortedSegmentSum(data=grad, segment_ids=places, num_segments=tf.size(images))
    return reshape(totals, *sizes(images, 4))


def _places_in_batch(forward: Forward, positions: tf.Tensor) -> tf.Tensor:
    if forward.attr("include_batch_in_index"):
        return positions
    shape = sizes(forward.inputs[0], 4)
    batch, height, width, channels = (tf.cast(n, positions.dtype) for n in shape)
    return positions + reshape(tf.range(batch) * (height * width * channels), -1, 1, 1, 1)


def _fractional_windows(forward: Forward, images: tf.Tensor, axis: int) -> tf.Tensor:
    """The pixels of each window along ``axis``, padded with -1."""
    # The static size of the edges is one short, so the windows are counted in the pooled images.
    windows = tf.range(sizes(forward.inputs[-3], 4)[axis])[:, None]
    edges = tf.cast(forward.inputs[axis - 3], tf.int32)
    starts, ends = (raw.GatherV2(params=edges, indices=windows + i, axis=0) for i in (0, 1))
    ends = raw.Minimum(x=ends + int(forward.attr("overlapping")), y=sizes(images, 4)[axis])
    pixels = starts + tf.range(raw.Max(input=ends - starts, axis=[0, 1]))
    return raw.SelectV2(condition=pixels < ends, t=pixels, e=-1)


@gradient("FractionalMaxPoolGrad", stock="raises")
def fractional_max_pool_grad(forward: Forward, grad: tf.Tensor) -> Any:
    """Reads the upstream gradient at the maximum of each window."""
    images, pooled = forward.inputs[:2]
    rows, columns = (_fractional_windows(forward, images, axis) for axis in (1, 2))
    selected = take(grad, window_maxima(images, rows, columns)[0])
    return raw.ZerosLike(x=images), raw.ZerosLike(x=pooled), selected, None, None


@gradient("FractionalAvgPool", stock="raises for unknown sizes")
def fractional_avg_pool(forward: Forward, grad: tf.Tensor, *_: Any) -> Any:
    """Gives TensorFlow's kernel the shape that the images have at run time."""
    return raw.FractionalAvgPoolGrad(
        orig_input_tensor_shape=tf.shape(forward.inputs[0], tf.int64),
        out_backprop=grad,
        row_pooling_sequence=forward.outputs[1],
        col_pooling_sequence=forward.outputs[2],
        overlapping=forward.attr("overlapping"),
    )


@gradient("FractionalAvgPoolGrad", stock="raises")
def fractional_avg_pool_grad(forward: Forward, grad: tf.Tensor) -> Any:
    """Averages the upstream gradient over the same windows."""
    for axis in (1, 2):
        pixels = _fractional_windows(forward, grad, axis)
        read = tf.cast(pixels >= 0, grad.dtype)
        grad = resample(grad, axis, pixels, read / raw.Sum(input=read, axis=1, keep_dims=True))
    return None, grad, None, None
