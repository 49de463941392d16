"""Ops that round floats to the steps of a quantized type, and their gradients."""

from typing import Any

import tensorflow as tf

from tfx_passes.lowerings.rounding import divide
from tfx_passes.lowerings.table import lowers
from tfx_passes.lowerings.tensors import (
    along,
    backward,
    clip,
    known,
    masked,
    rank,
    with_slope_of,
    zero,
)


def _round_half_up(x: tf.Tensor) -> tf.Tensor:
    return tf.floor(x + 0.5)


@lowers("FakeQuantWithMinMaxArgs")
def fake_quantize_by_attributes(
    x: tf.Tensor, min: float, max: float, num_bits: int, narrow_range: bool
) -> tf.Tensor:
    return fake_quantize(x, tf.constant(min), tf.constant(max), num_bits, narrow_range)


@lowers("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(
    x: tf.Tensor, low: tf.Tensor, high: tf.Tensor, num_bits: int, narrow_range: bool
) -> tf.Tensor:
    """The range is moved so that zero is one of its steps."""
    first, last = float(narrow_range), 2.0**num_bits - 1
    is_set = (low != 0) | (high != 0)
    step = divide(masked(is_set, high - low, 1), tf.constant(last - first))
    origin = clip(_round_half_up(first - low / step), first, last)
    bottom, top = (first - origin) * step, (last - origin) * step
    levels = _round_half_up(divide(clip(x, bottom, top) - bottom, step) - (origin - first))
    passed = tf.where(is_set & (x < bottom), low, tf.where(is_set & (x > top), high, x))
    return with_slope_of(passed, masked(is_set, levels * step))


@lowers("FakeQuantWithMinMaxArgsGradient")
def gradient_by_attributes(
    dy: tf.Tensor, x: tf.Tensor, min: float, max: float, num_bits: int, narrow_range: bool
) -> tf.Tensor:
    return backward(
        lambda x: fake_quantize_by_attributes(x, min, max, num_bits, narrow_range), x, dy
    )


@lowers("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient")
def gradients(
    dy: tf.Tensor, *operands: tf.Tensor, num_bits: int, narrow_range: bool
) -> list[tf.Tensor]:
    x, low, high = operands
    return tf.gradients(fake_quantize(x, low, high, num_bits, narrow_range), [x, low, high], dy)


@lowers("QuantizeAndDequantizeV4Grad")
def gradient_in_range(
    dy: tf.Tensor, x: tf.Tensor, *limits: tf.Tensor, axis: int
) -> list[tf.Tensor]:
    low, high = (along(limit, axis, x) if axis >= 0 else limit for limit in limits)
    return [dy * tf.cast((x >= low) & (x <= high), dy.dtype), *map(tf.zeros_like, limits)]


@lowers("QuantizeAndDequantizeV3")
def quantize_to_given_bits(
    x: tf.Tensor, low: tf.Tensor, high: tf.Tensor, bits: tf.Tensor, attrs: Any
) -> tf.Tensor:
    options = dict(attrs) | {
        "num_bits": known(bits, "number of bits"),
        "round_mode": b"HALF_TO_EVEN",
    }
    return quantize_and_dequantize(x, low, high, "QuantizeAndDequantizeV3", tuple(options.items()))


@lowers("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    x: tf.Tensor, low: tf.Tensor, high: tf.Tensor, op: str, attrs: Any
) -> tf.Tensor:
    options = dict(attrs)
    bits, axis = options["num_bits"], options["axis"]
    first, last = 0, 2**bits - 1
    if options["signed_input"]:
        first, last = options["narrow_range"] - 2 ** (bits - 1), 2 ** (bits - 1) - 1
    if axis >= 0:
        low, high = (along(limit, axis, x) for limit in (low, high))
    passed = masked((x >= low) & (x <= high), x) if op.endswith("V4") else x
    if not options["range_given"]:
        others = [other for other in range(rank(x)) if other != axis]
        low, high = tf.reduce_min(x, others, True), tf.reduce_max(x, others, True)
    # The end of the range that needs the larger step decides.
    by_low, by_high = (
        masked(level * limit > 0, level / limit, x.dtype.max)
        for level, limit in ((first, low), (last, high))
    )
    is_low = by_low < by_high
    step = tf.where(is_low, divide(low, zero(x) + (first or 1)), divide(high, zero(x) + last))
    if options["range_given"]:
        x = clip(x, tf.where(is_low, low, first * step), tf.where(is_low, last * step, high))
    rounded = (_round_half_up if options["round_mode"] == b"HALF_UP" else tf.round)(
        x * tf.where(is_low, by_low, by_high)
    )
    return with_slope_of(passed, rounded * step)
