"""TensorFlow's ``UniformQuantized*`` ops spelled out in plain ones, to the last bit."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.util.quantization import uniform_quant_ops_attr_pb2

from tfx_passes.analysis.constants import KnownValues
from tfx_passes.ir import Builder, Node, Tensor, Value
from tfx_passes.ir.kernels import AttrKey, public_attrs
from tfx_passes.ops.grids import HIGHEST, LOWEST
from tfx_passes.rewriting.driver import DeclineError
from tfx_passes.rules import splice

UNIFORM_OPS = ("UniformQuantizedConvolution", "UniformQuantizedDot", "UniformRequantize")
_Axes = uniform_quant_ops_attr_pb2.UniformQuantizedConvolutionDimensionNumbersAttr
CHANNELS_LAST = _Axes(
    input_feature_dimension=3, input_spatial_dimensions=[1, 2],
    kernel_input_feature_dimension=2, kernel_output_feature_dimension=3,
    kernel_spatial_dimensions=[0, 1],
    output_feature_dimension=3, output_spatial_dimensions=[1, 2],
)  # fmt: skip
PLAIN = {tf.qint8: tf.int8, tf.qint32: tf.int32}
_EXACT_IN_FLOAT32 = 2**24


def limits_of(operand: str, low: int = LOWEST, high: int = HIGHEST) -> dict[str, Any]:
    return {
        f"{operand}_quantization_min_val": int(low),
        f"{operand}_quantization_max_val": int(high),
    }


def spell_out(node: Node, known: KnownValues) -> Value:
    count, attrs = 1 if node.op == "UniformRequantize" else 2, node.attrs
    arrays = [known.array(value) for value in node.inputs[count:]]
    numbers = [array for array in arrays if array is not None]
    rank = node.inputs[0].shape.rank if count == 1 else node.inputs[1].shape.rank
    if len(numbers) < len(arrays) or rank is None:
        raise DeclineError("its scales, its zero points or its rank are not constant")
    if node.op == "UniformQuantizedConvolution" and not _is_plain_convolution(node):
        raise DeclineError("it is not a plain convolution of images with their channels last")
    axis = max(attrs.get("input_quantization_axis", rank - 1), attrs["output_quantization_axis"])
    shape = [-1] + [1] * (rank - 1 - axis)
    *scales, output_scale = (
        np.float64(n).reshape(shape) if n.ndim else float(n) for n in numbers[::2]
    )
    *zeros, output_zero = (n.reshape(shape) if n.ndim else n for n in numbers[1::2])
    builder = Builder.replacing(node)
    operands = [_plain(builder, value) for value in node.inputs[:count]]
    sums = splice(builder, _centred, operands[0], builder.constant(zeros[0]))
    if count == 2:
        weights = splice(builder, _centred, operands[1], builder.constant(zeros[1]))
        dtype = _exact_dtype(known.array(node.inputs[1]), zeros)
        sums = splice(builder, _product, sums, weights, dtype, public_attrs(attrs))
    multiplier = np.asarray(functools.reduce(np.multiply, scales) / output_scale)
    if (multiplier != 1).any():
        sums = splice(builder, _rescaled, sums, *map(builder.constant, _fixed_point(multiplier)))
    limits = attrs["output_quantization_min_val"], attrs["output_quantization_max_val"]
    if output_zero.any() or limits != (tf.int32.min, tf.int32.max):
        sums = splice(builder, _clipped, sums, builder.constant(output_zero), *limits)
    dtype = node.output.dtype
    return builder.op("Bitcast", builder.cast(sums, PLAIN[dtype]), type=dtype)


def _is_plain_convolution(node: Node) -> bool:
    attrs = node.attrs
    is_plain = attrs["batch_group_count"] == 1 and set(attrs["lhs_dilation"]) <= {1}
    return is_plain and _Axes.FromString(attrs["dimension_numbers"]) == CHANNELS_LAST


def _plain(builder: Builder, value: Value) -> Value:
    dtype, maker = PLAIN[value.dtype], value.source().node
    if tensor := value.constant():
        return builder.constant(Tensor.of(tensor.numpy().view(dtype.as_numpy_dtype)))
    if maker.op == "Bitcast" and maker.inputs[0].dtype is dtype:
        return maker.inputs[0]
    return builder.op("Bitcast", value, type=dtype)


def _exact_dtype(weights: np.ndarray | None, zeros: list[np.ndarray]) -> tf.DType:
    """Only floats have every kind of convolution."""
    if weights is None:
        return tf.float64
    sizes = np.abs(weights.view(np.int8) - zeros[1]).reshape(-1, weights.shape[-1])
    largest = sizes.sum(0).max(initial=0) * (np.abs(zeros[0]).max() - LOWEST)
    return tf.float32 if largest < _EXACT_IN_FLOAT32 else tf.float64


def _fixed_point(multiplier: np.ndarray) -> list[np.ndarray]:
    """The numerator of 31 bits and the power of two that the kernels use."""
    fraction, exponent = np.frexp(multiplier)
    numerator, bits = np.floor(fraction * 2**31 + 0.5), 31 - exponent
    numerator = np.where(bits > 62, 0, np.where(bits < 1, 2**31 - 1, numerator))
    divisor = 2 ** np.clip(bits, 1, 62).astype(np.int64)
    return [np.asarray(each, np.int64) for each in (numerator, divisor // 2, divisor)]


def _centred(x: tf.Tensor, zero: tf.Tensor) -> tf.Tensor:
    return tf.cast(x, tf.int32) - zero


def _product(x: tf.Tensor, w: tf.Tensor, dtype: tf.DType, attrs: AttrKey) -> tf.Tensor:
    options = dict(attrs)
    if "padding" not in options:
        return x @ w
    strides, rates = (options[key] or (1, 1) for key in ("window_strides", "rhs_dilation"))
    explicit = [0, 0, *options["explicit_padding"], 0, 0] if options["explicit_padding"] else []
    sums = tf.raw_ops.Conv2D(
        input=tf.cast(x, dtype), filter=tf.cast(w, dtype), strides=[1, *strides, 1],
        padding=options["padding"], explicit_paddings=explicit, dilations=[1, *rates, 1],
    )  # fmt: skip
    return tf.cast(sums, tf.int32)


def _rescaled(x: tf.Tensor, numerator: tf.Tensor, half: tf.Tensor, divisor: tf.Tensor) -> tf.Tensor:
    return (tf.cast(x, tf.int64) * numerator + half) // divisor


def _clipped(x: tf.Tensor, zero: tf.Tensor, low: int, high: int) -> tf.Tensor:
    return tf.clip_by_value(x + tf.cast(zero, x.dtype), low, high)
