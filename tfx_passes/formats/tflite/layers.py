"""Products, convolutions, pools and lookups. Their constant weights become variables."""

import struct
from typing import Any, TypeAlias

import tensorflow as tf

from tfx_passes.errors import RefusedError
from tfx_passes.formats.tflite.flatbuffer import Operator
from tfx_passes.formats.tflite.table import reads

Bias: TypeAlias = tf.Tensor | None
_PADDINGS = {0: "SAME", 1: "VALID"}


def with_bias(y: tf.Tensor, bias: Bias) -> tf.Tensor:
    return y if bias is None else y + bias


def _geometry(options: Any, axes: str = "HW") -> dict[str, Any]:
    return {
        "strides": [1, *(getattr(options, f"stride{axis}") for axis in axes), 1],
        "dilations": [1, *(getattr(options, f"dilation{axis}Factor", 1) for axis in axes), 1],
        "padding": _PADDINGS[options.padding],
    }


@reads("FULLY_CONNECTED", {1: None, 2: None})
def _dense(op: Operator, x: tf.Tensor, weights: tf.Tensor, bias: Bias = None) -> tf.Tensor:
    if getattr(op.options, "weightsFormat", 0):
        raise RefusedError(f"the op {op} has shuffled weights, which we cannot read")
    width, keeps_axes = weights.shape[1], getattr(op.options, "keepNumDims", False)
    if keeps_axes and x.shape.rank == 1:
        return with_bias(tf.linalg.matvec(weights, x), bias)
    if not (keeps_axes or (width and x.shape[1:] == [width])):
        x = tf.reshape(x, [-1, width or tf.shape(weights)[1]])
    return with_bias(tf.matmul(x, weights, transpose_b=True), bias)


@reads("BATCH_MATMUL", {1: None})
def _product(op: Operator, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.BatchMatMulV2(x=x, y=y, adj_x=op.options.adjX, adj_y=op.options.adjY)


@reads("CONV_2D", {1: (1, 2, 3, 0), 2: None})
def _convolve(op: Operator, x: tf.Tensor, kernel: tf.Tensor, bias: Bias = None) -> tf.Tensor:
    return with_bias(tf.raw_ops.Conv2D(input=x, filter=kernel, **_geometry(op.options)), bias)


@reads("CONV_3D", {1: None, 2: None})
def _convolve_3d(op: Operator, x: tf.Tensor, kernel: tf.Tensor, bias: Bias = None) -> tf.Tensor:
    geometry = _geometry(op.options, "DHW")
    return with_bias(tf.raw_ops.Conv3D(input=x, filter=kernel, **geometry), bias)


@reads("DEPTHWISE_CONV_2D", {1: None, 2: None})
def _depthwise(op: Operator, x: tf.Tensor, kernel: tf.Tensor, bias: Bias = None) -> tf.Tensor:
    """TensorFlow's CPU kernel takes neither dilations nor two different strides."""
    _, height, width, outputs = kernel.shape
    channels, geometry = x.shape[-1] or outputs // op.options.depthMultiplier, _geometry(op.options)
    if len(set(geometry["strides"][1:3])) > 1 or max(geometry["dilations"]) > 1:
        kernel = tf.reshape(kernel, [height, width, 1, outputs])
        x = tf.ensure_shape(x, [None, None, None, channels]) if x.shape[-1] is None else x
        return with_bias(tf.raw_ops.Conv2D(input=x, filter=kernel, **geometry), bias)
    kernel = tf.reshape(kernel, [height, width, channels, outputs // channels])
    return with_bias(tf.raw_ops.DepthwiseConv2dNative(input=x, filter=kernel, **geometry), bias)


@reads("TRANSPOSE_CONV", {1: (1, 2, 0, 3), 3: None})
def _convolve_back(
    op: Operator, shape: tf.Tensor, kernel: tf.Tensor, x: tf.Tensor, bias: Bias = None
) -> tf.Tensor:
    operands = {"input_sizes": shape, "filter": kernel, "out_backprop": x}
    return with_bias(tf.raw_ops.Conv2DBackpropInput(**operands, **_geometry(op.options)), bias)


@reads("CONV_3D_TRANSPOSE", {1: None, 3: None})
def _convolve_3d_back(
    op: Operator, shape: tf.Tensor, kernel: tf.Tensor, x: tf.Tensor, bias: Bias = None
) -> tf.Tensor:
    operands = {"input_sizes": shape, "filter": kernel, "out_backprop": x}
    geometry = _geometry(op.options, "DHW")
    return with_bias(tf.raw_ops.Conv3DBackpropInputV2(**operands, **geometry), bias)


@reads("Convolution2DTransposeBias", {1: (1, 2, 0, 3), 2: None})
def _convolve_back_with_bias(
    op: Operator, x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tf.Tensor:
    """MediaPipe's op. Its options are a C struct, in which 1 is the padding SAME."""
    padding, *strides = struct.unpack_from("<3i", op.options)
    batch, *sizes = (size or tf.shape(x)[axis] for axis, size in enumerate(x.shape[:3]))
    for axis, stride in enumerate(strides := strides[::-1]):
        sizes[axis] = stride * sizes[axis] + (kernel.shape[axis] - stride) * (padding != 1)
    shape = [batch, *sizes, kernel.shape[2]]
    return tf.nn.conv2d_transpose(x, kernel, shape, strides, _PADDINGS[padding - 1]) + bias


@reads("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D")
def _pool(op: Operator, x: tf.Tensor) -> tf.Tensor:
    geometry, window = _geometry(op.options), [op.options.filterHeight, op.options.filterWidth]
    settings = window, geometry["strides"], geometry["padding"]
    if op.kind == "L2_POOL_2D":
        return tf.sqrt(tf.nn.avg_pool2d(x * x, *settings))
    return (tf.nn.max_pool2d if op.kind == "MAX_POOL_2D" else tf.nn.avg_pool2d)(x, *settings)


@reads("PRELU", {1: None})
def _leaky(op: Operator, x: tf.Tensor, slopes: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu(x) - slopes * tf.nn.relu(-x)


@reads("GATHER", {0: None})
def _gather(op: Operator, x: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    axis, batch = (getattr(op.options, key, 0) for key in ("axis", "batchDims"))
    return tf.raw_ops.GatherV2(params=x, indices=positions, axis=axis, batch_dims=batch)


@reads("EMBEDDING_LOOKUP", {1: None})
def _embed(op: Operator, ids: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
    return tf.gather(table, ids)
