"""Convolutions, linear and morphological."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._autodiff import pullback
from gradients.ops._grids import (
    Size,
    at_least,
    channels_first,
    channels_last,
    reshape,
    same_padding,
    sizes,
    take,
    window,
    window_maxima,
)
from gradients.registry import Forward, gradient


@gradient("Conv2D", stock="raises on a CPU without oneDNN for dilations and groups")
def conv2d(forward: Forward, grad: tf.Tensor) -> Any:
    """Writes both gradients as forward convolutions where there are dilations or groups.

    For the input, the gradient is spaced out by the strides and convolved with the mirrored filter.
    For the filter, the input is convolved with the gradient, with batch and channels swapped, and
    strides and dilations too.
    """
    images, filters = forward.inputs
    dilated = any(rate != 1 for rate in forward.attr("dilations"))
    channels = sizes(images, 4)[forward.attr("data_format").index("C")]
    per_group = sizes(filters, 4)[2]
    known = isinstance(channels, int) and isinstance(per_group, int)
    # A GPU's kernels take every case.
    if (known and channels == per_group and not dilated) or tf.config.get_visible_devices("GPU"):
        return forward.stock(grad)
    if known or dilated:
        return _as_convolutions(forward, grad, forward.needs(0), forward.needs(1))
    return tf.cond(
        raw.Equal(x=channels, y=per_group),
        lambda: list(forward.stock(grad)),
        lambda: _as_convolutions(forward, grad, True, True),
    )


def _as_convolutions(
    forward: Forward, grad: tf.Tensor, for_images: bool, for_filters: bool
) -> list[Any]:
    images, filters = forward.inputs
    transposed = forward.attr("data_format") == "NCHW"
    if transposed:
        images, grad = channels_last(images, 4), channels_last(grad, 4)
    axes = (2, 3) if transposed else (1, 2)
    strides, rates = ([forward.attr(name)[i] for i in axes] for name in ("strides", "dilations"))
    batch, *extent, channels = sizes(images, 4)
    *taps, per_group, depth = sizes(filters, 4)
    groups = channels // per_group
    steps = sizes(grad, 4)[1:3]
    reach = [(count - 1) * rate + 1 for count, rate in zip(taps, rates, strict=True)]
    before: list[Size] = [0, 0]
    if forward.attr("padding") == "SAME":
        before = list(map(same_padding, extent, steps, strides, reach))
    elif forward.attr("padding") == "EXPLICIT":
        before = [forward.attr("explicit_paddings")[2 * axis] for axis in axes]

    d_images = d_filters = None
    if for_images:
        spaced = window(
            _spaced(grad, strides),
            [0, *(before[i] + 1 - reach[i] for i in (0, 1)), 0],
            [batch, *(extent[i] + reach[i] - 1 for i in (0, 1)), depth],
        )
        mirrored = raw.ReverseV2(tensor=filters, axis=[0, 1])
        mirrored = reshape(mirrored, *taps, per_group, groups, depth // groups)
        mirrored = raw.Transpose(x=mirrored, perm=[0, 1, 4, 3, 2])
        d_images = _valid(
            spaced, reshape(mirrored, *taps, depth // groups, channels), [1, 1], rates
        )
        d_images = reshape(d_images, batch, *extent, channels)
        d_images = channels_first(d_images, 4) if transposed else d_images
    if for_filters:
        # The gradient serves as a filter, which may not be empty.
        batch, *steps = (at_least(size, 1) for size in (batch, *steps))
        read = [(steps[i] - 1) * strides[i] + reach[i] for i in (0, 1)]
        swapped = window(images, [0, -before[0], -before[1], 0], [batch, *read, channels])
        swapped = raw.Transpose(
            x=reshape(swapped, batch, *read, groups, per_group), perm=[4, 1, 2, 3, 0]
        )
        kernel = raw.Transpose(x=window(grad, [0] * 4, [batch, *steps, depth]), perm=[1, 2, 0, 3])
        d_filters = _valid(
            reshape(swapped, per_group, *read, groups * batch), kernel, rates, strides
        )
        d_filters = reshape(raw.Transpose(x=d_filters, perm=[1, 2, 0, 3]), *taps, per_group, depth)
    return [d_images, d_filters]


def _spaced(x: tf.Tensor, strides: list[int]) -> tf.Tensor:
    """``x`` with stride - 1 zeros after each row and column."""
    if strides == [1, 1]:
        return x
    batch, height, width, channels = sizes(x, 4)
    gaps = [[0, 0], [0, strides[0] - 1], [0, 0], [0, (strides[1] - 1) * channels]]
    spaced = raw.Pad(input=reshape(x, batch * height, 1, width, channels), paddings=gaps)
    return reshape(spaced, batch, height * strides[0], width * strides[1], channels)


def _valid(x: tf.Tensor, filters: tf.Tensor, strides: list[int], rates: list[int]) -> tf.Tensor:
    return raw.Conv2D(
        input=x, filter=filters, strides=[1, *strides, 1], dilations=[1, *rates, 1], padding="VALID"
    )


@gradient("Conv", stock="raises")
def conv(forward: Forward, grad: tf.Tensor) -> Any:
    """Differentiates the Conv2D or Conv3D that it is once its batch axes are merged."""
    strides, padding = forward.attr("strides"), forward.attr("padding")
    rank = len(strides)
    first = forward.attr("data_format") == "CHANNELS_FIRST"
    attrs = {"strides": strides, "dilations": forward.attr("dilations") or [1] * rank}
    if rank == 4:
        op, layout = raw.Conv2D, "NCHW" if first else "NHWC"
        attrs["explicit_paddings"] = forward.attr("explicit_paddings")
    elif rank == 5 and padding != "EXPLICIT":
        op, layout = raw.Conv3D, "NCDHW" if first else "NDHWC"
    else:
        forward.refuse("only two spatial axes, or three without explicit paddings; pad beforehand")

    def merged(x: tf.Tensor) -> tf.Tensor:
        return reshape(x, -1, *sizes(x, forward.attr("batch_dims") + rank - 1)[1 - rank :])

    def convolve(x: tf.Tensor, filters: tf.Tensor) -> tf.Tensor:
        return op(input=merged(x), filter=filters, padding=padding, data_format=layout, **attrs)

    return pullback(convolve, forward.inputs, merged(grad))


@gradient("FusedPadConv2D", "FusedResizeAndPadConv2D", stock="raises")
def fused_pad_conv2d(forward: Forward, grad: tf.Tensor) -> Any:
    """Differentiates the bilinear resize, mirror padding and convolution that it stands for."""
    images, *size, paddings, filters = forward.inputs

    def unfused(x: tf.Tensor, filters: tf.Tensor) -> tf.Tensor:
        if size:
            corners = forward.attr("resize_align_corners")
            x = tf.cast(raw.ResizeBilinear(images=x, size=size[0], align_corners=corners), x.dtype)
        x = raw.MirrorPad(input=x, paddings=paddings, mode=forward.attr("mode"))
        return raw.Conv2D(
            input=x,
            filter=filters,
            strides=forward.attr("strides"),
            padding=forward.attr("padding"),
        )

    d_images, d_filters = pullback(unfused, [images, filters], grad)
    return d_images, *[None] * len(size), None, d_filters


@gradient("Dilation2DBackpropInput", "Dilation2DBackpropFilter", stock="raises")
def dilation2d_backprop(forward: Forward, grad: tf.Tensor) -> Any:
    """Reads the upstream gradient at the pixel, or the filter tap, that won each window."""
    images, filters, d_output = forward.inputs

    def windows(axis: int) -> tf.Tensor:
        stride, rate = forward.attr("strides")[axis], forward.attr("rates")[axis]
        steps, taps = sizes(d_output, 4)[axis], sizes(filters, 3)[axis - 1]
        pixels = tf.range(steps)[:, None] * stride + tf.range(taps) * rate
        if forward.attr("padding") == "VALID":
            return pixels
        return pixels - same_padding(sizes(images, 4)[axis], steps, stride, (taps - 1) * rate + 1)

    pixel, tap = window_maxima(images, windows(1), windows(2), filters)
    winner = pixel if forward.type == "Dilation2DBackpropInput" else tap
    return raw.ZerosLike(x=images), raw.ZerosLike(x=filters), take(grad, winner)
