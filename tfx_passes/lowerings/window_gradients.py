"""The gradient ops of pools and convolutions, for models that train."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import (
    Size,
    along,
    has_channels_last,
    known,
    masked,
    product,
    sizes,
)
from tfx_passes.lowerings.windows import Numbers, first_maxima, maxima, places_in, windows_of


def _added_up(shape: Sequence[Size], positions: tf.Tensor, amounts: tf.Tensor) -> tf.Tensor:
    flat = (tf.reshape(tensor, [-1]) for tensor in (amounts, positions))
    return tf.reshape(tf.math.unsorted_segment_sum(*flat, product(list(shape))), shape)


@lowers("MaxPoolGrad", applies=lambda n: has_channels_last(n) and not n.attrs["explicit_paddings"])
def max_pool_grad(
    x: tf.Tensor, _: tf.Tensor, dy: tf.Tensor, ksize: Numbers, strides: Numbers, padding: bytes
) -> tf.Tensor:
    return _added_up(sizes(x), maxima(x, ksize, strides, padding)[1], dy)


@lowers("MaxPoolGradV2")
def max_pool_grad_of_given_size(
    *operands: tf.Tensor, padding: bytes, data_format: bytes
) -> tf.Tensor:
    x, y, dy, window, strides = operands
    geometry = {"ksize": known(window, "window"), "strides": known(strides, "stride")}
    return tf.raw_ops.MaxPoolGrad(
        orig_input=x, orig_output=y, grad=dy, padding=padding, data_format=data_format, **geometry
    )


@lowers("MaxPoolGradWithArgmax")
def located_max_pool_grad(
    x: tf.Tensor, dy: tf.Tensor, where: tf.Tensor, include_batch_in_index: bool
) -> tf.Tensor:
    batch, *image = sizes(x)
    starts = 0 if include_batch_in_index else along(tf.range(batch) * product(image), 0, x)
    return _added_up(sizes(x), tf.cast(where, tf.int32) + starts, dy)


@lowers("MaxPool3DGrad", applies=has_channels_last)
def volume_max_pool_grad(
    x: tf.Tensor, y: tf.Tensor, dy: tf.Tensor, ksize: Numbers, strides: Numbers, padding: bytes
) -> tf.Tensor:
    """This kernel gives the gradient to every entry that is close to the maximum."""
    amounts = [
        masked(tf.abs(part - y) < 1e-5, dy) for part in windows_of(x, ksize, strides, padding)
    ]
    places = places_in(sizes(x), ksize, strides, padding)
    return _added_up(sizes(x), tf.concat(places, 0), tf.concat(amounts, 0))


@lowers("Dilation2DBackpropInput", "Dilation2DBackpropFilter")
def dilation_grad(
    x: tf.Tensor,
    heights: tf.Tensor,
    dy: tf.Tensor,
    op: str,
    strides: Numbers,
    rates: Numbers,
    padding: bytes,
) -> tf.Tensor:
    (tall, wide, _), rows = heights.shape, tf.reshape(heights, [-1, sizes(heights)[2]])
    window = [1, tall, wide, 1]
    parts = windows_of(x, window, strides, padding, rates)
    places = places_in(sizes(x), window, strides, padding, rates=rates)
    if op.endswith("Filter"):
        own = tf.reshape(tf.range(tf.size(rows)), sizes(rows))
        places = [masked(place >= 0, own[tap], -1) for tap, place in enumerate(places)]
    _, where = first_maxima([part + rows[tap] for tap, part in enumerate(parts)], places)
    return _added_up(sizes(heights if op.endswith("Filter") else x), where, dy)


@lowers("LRNGrad")
def local_response_grad(
    dy: tf.Tensor,
    x: tf.Tensor,
    y: tf.Tensor,
    depth_radius: int,
    bias: float,
    alpha: float,
    beta: float,
) -> tf.Tensor:
    def nearby(terms: tf.Tensor) -> tf.Tensor:
        parts = windows_of(terms, [1, 1, 1, 2 * depth_radius + 1], [1] * 4, b"SAME")
        return functools.reduce(tf.add, parts)

    norm = bias + alpha * nearby(x * x)
    return dy * norm**-beta - 2 * alpha * beta * x * nearby(dy * y / norm)


@lowers("AvgPoolGrad", "AvgPool3DGrad", applies=has_channels_last)
def average_pool_grad(
    shape: tf.Tensor, dy: tf.Tensor, ksize: Numbers, strides: Numbers, padding: bytes
) -> tf.Tensor:
    dims = tf.unstack(shape, len(ksize))
    places = places_in(dims, ksize, strides, padding)
    share = dy / functools.reduce(tf.add, (tf.cast(place >= 0, dy.dtype) for place in places))
    return _added_up(dims, tf.concat(places, 0), tf.concat([share] * len(places), 0))


def _is_plain(node: Node) -> bool:
    """On a CPU the depthwise kernels ignore dilations, and elsewhere they do not."""
    is_unclear = node.op.startswith("Depthwise") and max(node.attrs["dilations"]) > 1
    return has_channels_last(node) and not is_unclear


@lowers(
    "Conv2DBackpropFilter",
    "Conv3DBackpropFilterV2",
    "DepthwiseConv2dNativeBackpropFilter",
    applies=lambda node: _is_plain(node) and node.inputs[0].shape[-1] is not None,
)
def filter_grad(
    x: tf.Tensor,
    shape: tf.Tensor,
    dy: tf.Tensor,
    op: str,
    strides: Numbers,
    padding: bytes,
    dilations: Numbers,
    explicit_paddings: Numbers = (),
) -> tf.Tensor:
    *window, depth, count = known(shape, "filter's shape")
    parts = windows_of(x, [1, *window, 1], strides, padding, dilations, None, explicit_paddings)
    seen = tf.reshape(tf.concat(parts, 0), [len(parts), -1, x.shape[-1]])
    if op.startswith("Depthwise"):
        slopes = tf.einsum("knc,ncm->kcm", seen, tf.reshape(dy, [-1, depth, count]))
    else:
        groups = x.shape[-1] // depth
        seen = tf.reshape(seen, [len(parts), -1, groups, depth])
        slopes = tf.einsum("kngc,ngm->kcgm", seen, tf.reshape(dy, [-1, groups, count // groups]))
    return tf.reshape(slopes, shape)


@lowers("DepthwiseConv2dNativeBackpropInput", applies=_is_plain)
def depthwise_input_grad(
    shape: tf.Tensor,
    kernel: tf.Tensor,
    dy: tf.Tensor,
    strides: Numbers,
    padding: bytes,
    dilations: Numbers,
    explicit_paddings: Numbers,
) -> tf.Tensor:
    dims, (tall, wide, depth, count) = tf.unstack(shape, 4), kernel.shape
    places = places_in(
        dims, [1, tall, wide, 1], strides, padding, rates=dilations, explicit=explicit_paddings
    )
    kernel, dy = tf.reshape(kernel, [-1, depth, count]), tf.reshape(dy, [-1, depth, count])
    return _added_up(dims, tf.concat(places, 0), tf.einsum("kcm,ncm->knc", kernel, dy))
