"""The ``compose-quantized-ops`` pass."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.constants import KnownValues
from tfx_passes.ir import Builder, Module, Node, Tensor, Value
from tfx_passes.ops import traits
from tfx_passes.ops.grids import HIGHEST, LOWEST
from tfx_passes.passes.quantization.spelled import (
    Rescaling,
    chain_to,
    rescaling_of,
    scale_and_zero,
    single,
)
from tfx_passes.passes.quantization.uniform import CHANNELS_LAST, PLAIN, limits_of
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass, has_op
from tfx_passes.rewriting.patterns import Op

_POOLS = ("AvgPool", "MaxPool")
_CORES = {*traits.MATRIX_PRODUCTS, *traits.CONVOLUTIONS, *_POOLS}


@dataclass(frozen=True)
class ComposeQuantizedOps(RulePass):
    """Replace integer arithmetic that is spelled out by TensorFlow's quantized ops.

        int8(clip(round(((int32(x) - z) @ int32(w) + b) * m) + z'))
            ->    uniform_requantize(uniform_quantized_dot(x, w) + b, m, z')

    It takes matrix products, convolutions and pools, with one scale or one for each channel, and
    rescaling in floats or in 64-bit fixed point. The quantized ops round halves up, so a result
    at or next to a half may move by one step. It runs only when named. `dequantize` undoes it.
    """

    name = "compose-quantized-ops"

    def run(self, module: Module, context: Context) -> None:
        if has_op(module, _CORES):
            super().run(module, context)
        if context.report.changed:
            module.departures.append("quantized ops may round a half in the other direction")

    def rules(self, context: Context) -> Iterator[Rule]:
        compose = functools.partial(_compose, known=KnownValues(context.module))
        casts = Op("Cast", where=lambda node: _is_byte(node.output) and _spelled_out(node))
        yield Rule(casts, compose, "ops composed")


def _is_byte(value: Value) -> bool:
    return value.dtype in (tf.int8, tf.uint8)


def _is_core(value: Value) -> bool:
    return value.node.op in _CORES and chain_to(value.node.inputs[0], _is_byte) is not None


def _spelled_out(cast: Node) -> Any:
    return chain_to(cast.inputs[0], _is_core)


@dataclass(frozen=True)
class _Operand:
    integers: Value | np.ndarray
    scale: np.ndarray
    zero: np.ndarray


def _operand(value: Value, known: KnownValues) -> _Operand:
    found = chain_to(value, _is_byte) or chain_to(value, Value.constant)
    if found is None:
        raise DeclineError(f"{value.node.name!r} is neither int8 nor constant; run 'freeze' first")
    start, steps = found
    if start.dtype is tf.int8:
        return _Operand(start, *scale_and_zero(steps, known))
    array = None if start.dtype is tf.uint8 else known.array(start)
    if array is None or not np.array_equal(array, np.clip(np.rint(array), LOWEST, HIGHEST)):
        raise DeclineError(f"{start.node.name!r} is not int8, which the quantized ops need")
    return _Operand(array.astype(np.int8), *scale_and_zero(steps, known))


def _by_channel(numbers: np.ndarray, axes: int, what: str) -> np.ndarray:
    """A scalar, or a vector along the last ``axes`` of an operand."""
    if np.unique(numbers).size == 1:
        return numbers.ravel()[0]
    if numbers.size != np.prod(numbers.shape[-axes:]):
        raise DeclineError(f"{what} varies along another axis than that of the channels")
    return numbers.ravel()


def _compose(cast: Node, context: Context, known: KnownValues) -> Value:
    result, steps = _spelled_out(cast)
    core = result.node
    if reason := _why_not(core, cast):
        raise DeclineError(reason)
    x = _operand(core.inputs[0], known)
    zero, multiplier = (
        single(x.zero, "the input's zero point"),
        single(x.scale, "the input's scale"),
    )
    w = _pool_filter(core) if core.op in _POOLS else _operand(core.inputs[1], known)
    scale, zeros = (
        _of_weights(n, core, "the weights' scale or zero point") for n in (w.scale, w.zero)
    )
    rescaling = rescaling_of(steps, multiplier * scale, known)
    rescaling.multiplier = _by_channel(rescaling.multiplier, 1, "the scale")
    if core.op == "MaxPool":
        zero -= single(rescaling.bias, "the maximum's zero point")
        single(rescaling.multiplier, "the maximum's scale")
    if not result.shape.is_compatible_with(cast.output.shape):
        raise DeclineError("a constant broadcasts the result to another shape")
    builder = Builder.replacing(cast)
    builder.controls += [node for step in steps for node in step.node.controls] + [*core.controls]
    assert isinstance(x.integers, Value)
    if core.op == "MaxPool":
        attrs = {
            key: core.attrs[key] for key in ("ksize", "strides", "padding", "explicit_paddings")
        }
        pooled = builder.op("Bitcast", builder.op("MaxPool", x.integers, **attrs), type=tf.qint8)
        return _requantized(builder, pooled, int(zero), rescaling, 4)
    sums = _sums(builder, core, x.integers, int(zero), w, zeros)
    if rescaling.bias.any():
        plain = builder.op("Bitcast", sums, type=tf.int32)
        total = builder.op("AddV2", plain, builder.constant(rescaling.bias.astype(np.int32)))
        sums = builder.op("Bitcast", total, type=tf.qint32)
    return _requantized(builder, sums, 0, rescaling, result.shape.rank or 2)


def _why_not(core: Node, cast: Node) -> str | None:
    attrs, shape = core.attrs, core.inputs[0].shape
    if cast.output.dtype is tf.uint8:
        return "its result is uint8, and the quantized ops give only int8"
    if core.op == "Conv3D" or attrs.get("data_format", b"NHWC") != b"NHWC":
        return "it is not on two-dimensional images with their channels last"
    if core.op in traits.MATRIX_PRODUCTS:
        is_flat = all(value.shape.rank == 2 for value in core.inputs)
        return None if is_flat else "the quantized product takes only matrices; reshape to those"
    if not (shape.rank and shape[-1] and core.output.shape.rank and core.output.shape[-1]):
        return "the number of its channels is unknown; run 'infer-shapes' first"
    if core.op == "AvgPool" and attrs["padding"] == b"SAME":
        geometry = zip(shape, attrs["ksize"], attrs["strides"], strict=True)
        if any(size > 1 and (not n or (n - 1) % stride + 1 < size) for n, size, stride in geometry):
            return "at the edges it averages fewer entries, which one scale cannot express"
    return None


def _pool_filter(core: Node) -> _Operand:
    """An average is a depthwise convolution with ones."""
    _, height, width, _ = core.attrs["ksize"]
    ones = np.ones([height, width, core.inputs[0].shape[-1], 1], np.int8)
    return _Operand(
        ones, np.array(1 / (height * width) if core.op == "AvgPool" else 1), np.zeros(())
    )


def _of_weights(numbers: np.ndarray, core: Node, what: str) -> np.ndarray:
    if core.op in traits.MATRIX_PRODUCTS and core.attrs[traits.MATRIX_PRODUCTS[core.op][1]]:
        numbers = np.atleast_2d(numbers).T
    if core.op == "DepthwiseConv2dNative" and numbers.size > 1:
        shape = (*numbers.shape[:-2], *core.inputs[1].shape[-2:])
        return _by_channel(np.broadcast_to(numbers, shape), 2, what)
    return _by_channel(numbers, 1, what)


def _sums(
    builder: Builder, core: Node, x: Value, zero: int, weights: _Operand, zeros: np.ndarray
) -> Value:
    """With scales of 1, the op gives the exact sums."""
    attrs, w = core.attrs, weights.integers
    w = w if isinstance(w, Value) else builder.constant(w)
    if core.op in traits.MATRIX_PRODUCTS:
        op, own = "UniformQuantizedDot", {}
        x, w = (
            builder.op("Transpose", v, builder.constant([1, 0])) if attrs[flag] else v
            for v, flag in zip((x, w), traits.MATRIX_PRODUCTS[core.op], strict=True)
        )
    else:
        if core.op != "Conv2D":
            w = builder.op("Reshape", w, builder.constant([*w.shape[:2], 1, -1]))
        op, own = "UniformQuantizedConvolution", {
            "window_strides": attrs["strides"][1:3],
            "padding": attrs["padding"],
            "explicit_padding": attrs.get("explicit_paddings", ())[2:6],
            "rhs_dilation": attrs.get("dilations", (1,) * 4)[1:3],
            "feature_group_count": x.shape[-1] // w.shape[2],
            "dimension_numbers": CHANNELS_LAST.SerializeToString(),
        }  # fmt: skip
    own |= limits_of("lhs") | limits_of("rhs") | limits_of("output", tf.int32.min, tf.int32.max)
    own["rhs_quantization_axis"] = w.shape.rank - 1 if zeros.ndim else -1
    scalings = (
        1.0,
        zero,
        Tensor.of(np.ones_like(zeros), tf.float32),
        Tensor.of(zeros, tf.int32),
        1.0,
        0,
    )
    operands = (builder.op("Bitcast", v, type=tf.qint8) for v in (x, w))
    return builder.op(op, *operands, *map(builder.constant, scalings), Tout=tf.qint32, **own)


def _requantized(builder: Builder, x: Value, zero: int, rescaling: Rescaling, rank: int) -> Value:
    scales = rescaling.multiplier
    scalings = (
        Tensor.of(scales, tf.float32),
        Tensor.of(np.full_like(scales, zero), tf.int32),
        1.0,
        rescaling.zero,
    )
    attrs = limits_of("input", PLAIN[x.dtype].min, PLAIN[x.dtype].max)
    attrs |= limits_of("output", rescaling.low, rescaling.high)
    attrs["input_quantization_axis"] = rank - 1 if scales.ndim else -1
    y = builder.op("UniformRequantize", x, *map(builder.constant, scalings), Tout=tf.qint8, **attrs)
    return builder.op("Bitcast", y, type=tf.int8)
