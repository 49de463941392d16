"""Convolutions as simpler convolutions."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.table import CannotLowerError, is_real, lowers
from tfx_passes.lowerings.tensors import Size, has_channels_last, rank, same_op, sizes
from tfx_passes.lowerings.windows import same_padding

_FORWARD = {"Conv2DBackpropInput": "Conv2D", "Conv3DBackpropInputV2": "Conv3D"}
_WINDOWED = (
    "Conv2D",
    "Conv3D",
    "DepthwiseConv2dNative",
    "MaxPool",
    "MaxPool3D",
    "AvgPool",
    "AvgPool3D",
    "SpaceToDepth",
    "DepthToSpace",
    *_FORWARD,
)


def _has_channels_first(node: Node) -> bool:
    return is_real(node) and node.attrs["data_format"] in (b"NCHW", b"NCDHW")


@lowers(*_WINDOWED, applies=_has_channels_first)
def with_channels_last(*operands: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    options, count = dict(attrs), len(dict(attrs)["data_format"])
    order = [0, *range(2, count), 1]
    changed: dict[str, Any] = {"data_format": b"NHWC" if count == 4 else b"NDHWC"}
    for key in options.keys() & {"strides", "dilations", "ksize"}:
        changed[key] = tuple(options[key][axis] for axis in order)
    if pads := options.get("explicit_paddings"):
        changed["explicit_paddings"] = tuple(
            pads[2 * axis + side] for axis in order for side in (0, 1)
        )
    moved, slot = list(operands), -1 if op in _FORWARD else 0
    moved[slot] = tf.transpose(moved[slot], order)
    if op in _FORWARD:
        moved[0] = tf.stack([moved[0][axis] for axis in order])
    (result,) = same_op(op, attrs, moved, **changed)
    return tf.transpose(result, [0, count - 1, *range(1, count - 1)])


def pad_then_convolve(x: tf.Tensor, kernel: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    options: dict[str, Any] = {key: value for key, value in attrs if key != "T"}
    extent = sizes(kernel)[:-2]
    window = [1, *extent, 1] if options["data_format"].endswith(b"C") else [1, 1, *extent]
    reaches = [(size - 1) * rate for size, rate in zip(window, options["dilations"], strict=True)]
    padded = tf.pad(x, same_padding(sizes(x), options["strides"], reaches))
    return getattr(tf.raw_ops, op)(input=padded, filter=kernel, **options | {"padding": "VALID"})


def _lacks_bias(node: Node) -> bool:
    has_bias = any(user.op == "BiasAdd" for user in node.output.users)
    return not has_bias and node.inputs[1].shape.is_fully_defined()


@lowers("Conv2D", applies=_lacks_bias)
def with_zero_bias(x: tf.Tensor, kernel: tf.Tensor, attrs: AttrKey) -> tf.Tensor:
    """For runtimes that have only the fused form. The three consumers do not need it."""
    options = {key: value for key, value in attrs if key != "T"}
    y = tf.raw_ops.Conv2D(input=x, filter=kernel, **options)
    bias = tf.zeros(kernel.shape[-1:], y.dtype)
    return tf.raw_ops.BiasAdd(value=y, bias=bias, data_format=options["data_format"])


def _spread(x: tf.Tensor, axis: int, stride: int) -> tf.Tensor:
    """With ``stride - 1`` zeros between the entries along an axis."""
    if stride == 1:
        return x
    length = sizes(x)[axis]
    positions = tf.range((length - 1) * stride + 1)
    sources = tf.where(positions % stride == 0, positions // stride, length)
    pads = [[0, int(other == axis)] for other in range(rank(x))]
    return tf.gather(tf.pad(x, pads), sources, axis=axis)


def reaches_of(kernel: tf.Tensor, rates: Sequence[int]) -> list[int]:
    """For each axis of a channels-last operand, how far the kernel reaches past its first entry."""
    if not kernel.shape.is_fully_defined():
        raise CannotLowerError("its filter's shape is unknown; fix it with set-input-shapes")
    window = [1, *kernel.shape[:-2], 1]
    return [(size - 1) * rate for size, rate in zip(window, rates, strict=True)]


def cut_to_size(
    full: tf.Tensor, shape: tf.Tensor, reaches: list[int], options: dict[str, Any]
) -> tf.Tensor:
    """A transposed convolution, from all the entries that its windows touch."""
    count, strides = len(reaches), options["strides"]
    dims = tf.unstack(tf.cast(shape, tf.int32), count)
    starts: list[Size] = list(options.get("explicit_paddings", ())[::2]) or [0] * count
    if options["padding"] == b"SAME":
        starts = [before for before, _ in same_padding(dims, strides, reaches)]
    roomy = tf.pad(full, [[0, stride - 1] for stride in strides]) if max(strides) > 1 else full
    spatial = (
        slice(start, start + size) for start, size in zip(starts[1:-1], dims[1:-1], strict=True)
    )
    return roomy[(slice(None), *spatial)]


@lowers(*_FORWARD, applies=has_channels_last)
def transposed_convolution(
    shape: tf.Tensor, kernel: tf.Tensor, x: tf.Tensor, op: str, attrs: AttrKey
) -> tf.Tensor:
    """A convolution of the spread-out operand with the mirrored kernel."""
    options = dict(attrs)
    reaches, count = reaches_of(kernel, options["dilations"]), rank(kernel)
    if count == 5 and options["dilations"][2] != options["dilations"][3]:
        raise CannotLowerError("TensorFlow swaps these dilations when it infers the shape")
    x.set_shape([None] * count)
    if x.shape[-1] is None:  # A converter has to see the number of channels.
        x = tf.reshape(x, [*sizes(x)[:-1], kernel.shape[-1]])
    for axis in range(1, count - 1):
        x = _spread(x, axis, options["strides"][axis])
    mirrored = tf.transpose(
        tf.reverse(kernel, list(range(count - 2))), [*range(count - 2), count - 1, count - 2]
    )
    full = getattr(tf.raw_ops, _FORWARD[op])(
        input=tf.pad(x, [[reach, reach] for reach in reaches]),
        filter=mirrored,
        strides=[1] * count,
        padding="VALID",
        dilations=options["dilations"],
    )
    return cut_to_size(full, shape, reaches, options)
