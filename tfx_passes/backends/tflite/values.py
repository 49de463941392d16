"""The values that LiteRT's kernels get wrong, and the ways round them."""

import functools
import math

import tensorflow as tf

from tfx_passes.analysis.ranges import range_of
from tfx_passes.backends.legality import shared_faults as shared
from tfx_passes.backends.tflite.faults import FAULTS, KERNELS
from tfx_passes.backends.writing.layers import is_outside_gelu
from tfx_passes.ir import Node
from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.tensors import clip, has_channels_last, is_float, masked, same_op
from tfx_passes.lowerings.windows import windows_of
from tfx_passes.ops.traits import QUANTIZATION_MARKS


def _is_left_to_own_kernel(node: Node) -> bool:
    window = node.attrs["ksize"]
    return is_float(node) and (
        max(window) == 1 or any(map(int.__gt__, node.attrs["strides"], window))
    )


KERNELS.add(
    "MaxPool", "makes an infinite result finite", _is_left_to_own_kernel, needs_extremes=True
)
shared.enter_common(KERNELS)
KERNELS.add("Maximum Minimum", "passes over NaN", shared.may_lose_nan, shared.extreme_by_select)


def _may_be_near_the_largest(node: Node) -> bool:
    return _is_computed_late(node) and range_of(node.inputs[0]).high > 2.0**124


@KERNELS.avoids("Sqrt Rsqrt", "is far off for the largest numbers", _may_be_near_the_largest)
def root_of_a_smaller_number(x: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    # A comparison would split the part of the graph that XNNPACK runs.
    is_huge = clip(tf.stop_gradient(x) * 2.0**-100 - 2.0**24, 0, 1)
    scale = 1 - 0.75 * is_huge
    (root,) = same_op(op, attrs, [x * scale * scale])
    return root / scale if op == "Sqrt" else root * scale


def _may_be_zero(node: Node) -> bool:
    return range_of(node.inputs[0]).low <= 0 and not shared.is_folded(node.output)


@KERNELS.avoids("Rsqrt", "gives NaN for 0", _may_be_zero)
def reciprocal_root_with_pole(x: tf.Tensor) -> tf.Tensor:
    return tf.where(x == 0, tf.stop_gradient(1 / x), tf.math.rsqrt(x))


def _may_divide_by_zero(node: Node) -> bool:
    divides = any(user.op in ("Div", "RealDiv", "Reciprocal", "Inv") for user in node.output.users)
    return divides and _may_be_zero(node)


@FAULTS.avoids("Sqrt", "gives NaN for a quotient by the root of 0", _may_divide_by_zero)
def root_apart(x: tf.Tensor) -> tf.Tensor:
    """Otherwise the converter makes a reciprocal root of it."""
    root = tf.sqrt(x)
    return tf.where(x == 0, x, root)


def _is_computed_late(node: Node) -> bool:
    return node.output.dtype.is_floating and not shared.is_folded(node.output)


@KERNELS.avoids("Exp", "gives 0 for NaN, and overflows early", _is_computed_late)
def exp_keeping_nan(x: tf.Tensor) -> tf.Tensor:
    is_huge = tf.cast(x > 88, x.dtype)
    return tf.where(tf.math.is_nan(x), x, tf.exp(x - is_huge) * (1 + (math.e - 1) * is_huge))


@KERNELS.avoids(
    "Log", "on some processors, stops at 88, also for infinity and NaN", _is_computed_late
)
def log_without_ceiling(x: tf.Tensor) -> tf.Tensor:
    is_huge = tf.cast(x > 2.0**126, x.dtype)
    result = tf.math.log(x * (1 - 0.75 * is_huge)) + math.log(4) * is_huge
    return tf.where(x <= x.dtype.max, result, x)


def _may_be_huge(node: Node) -> bool:
    return not range_of(node.inputs[0]).is_within(-1e3, 1e3)


@KERNELS.avoids("Sigmoid", "gives NaN for huge numbers", _may_be_huge, needs_extremes=True)
def bounded_sigmoid(x: tf.Tensor) -> tf.Tensor:
    return tf.sigmoid(clip(x, -200, 200))


@KERNELS.avoids("Sin Cos", "loses the digits of large angles", _is_computed_late)
def on_seven_axes(x: tf.Tensor, op: str) -> tf.Tensor:
    """XNNPACK takes six at most, so it leaves this to the C library."""
    flat = tf.reshape(x, [1] * 6 + [-1])
    return tf.reshape(getattr(tf.raw_ops, op)(x=flat), tf.shape(x))


@KERNELS.avoids(
    "AvgPool",
    "makes NaN and infinities the largest numbers",
    _is_computed_late,
    needs_extremes=True,
)
def pool_both_signs(x: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    """The two results are opposites, unless both were NaN."""
    result, opposite = (unclamped(y, op=op, attrs=attrs) for y in (x, -x))
    return masked((result != opposite) | tf.math.is_finite(result), result, math.nan)


def _is_square_root(node: Node) -> bool:
    return _is_computed_late(node) and shared.numbers_of(node.inputs[1]) in ([0.5], [-0.5])


@FAULTS.avoids("Pow", "makes a root of it, which is wrong for -inf and -0", _is_square_root)
def power_as_root(x: tf.Tensor, exponent: tf.Tensor) -> tf.Tensor:
    root = tf.sqrt(masked(x != -math.inf, x, math.inf))
    return tf.where(exponent > 0, root, abs(1 / masked(exponent < 0, root, 1)))


def _has_spare_taps(node: Node) -> bool:
    """XNNPACK's kernels for single channels have 3, 4, 9 or 25 taps, and weigh spare ones by 0."""
    images, kernel = node.inputs
    if not (has_channels_last(node) and kernel.shape.is_fully_defined()):
        return False
    height, width, *depths = kernel.shape
    is_depthwise = depths == [images.shape[-1], 1][:: -1 if node.op == "Conv2D" else 1]
    is_quantized = QUANTIZATION_MARKS.fullmatch(kernel.source().node.op)
    is_padded = height * width < 25 and height * width not in (3, 4, 9)
    return is_depthwise and is_padded and shared.is_folded(kernel) and not is_quantized


@KERNELS.avoids(
    "Conv2D DepthwiseConv2dNative",
    "spreads a NaN beyond the windows that hold it",
    _has_spare_taps,
    needs_extremes=True,
)
def tap_by_tap(x: tf.Tensor, kernel: tf.Tensor, attrs: AttrKey) -> tf.Tensor:
    options, (height, width, *_) = dict(attrs), kernel.shape
    strides, padding, rates = (options[key] for key in ("strides", "padding", "dilations"))
    window, explicit = [1, height, width, 1], options["explicit_paddings"]
    taps = windows_of(x, window, strides, padding, rates, explicit=explicit)
    weights = tf.reshape(kernel, [height * width, -1])
    return functools.reduce(tf.add, (tap * weights[number] for number, tap in enumerate(taps)))


def _runs_without_xnnpack(node: Node) -> bool:
    """LiteRT's own kernels cut their results off at the largest finite numbers."""
    if not _is_computed_late(node):
        return False
    if node.op.startswith("BatchMatMul") and (node.inputs[1].shape.rank or 0) > 2:
        return False
    if node.op == "Pow" and not is_outside_gelu(node):  # That becomes one op.
        return False
    has_weights = "MatMul" in node.op or node.op in ("Conv2D", "DepthwiseConv2dNative")
    return not (has_weights and shared.is_folded(node.inputs[1]))


@KERNELS.avoids(
    f"{shared.FILTERED} BatchMatMul BatchMatMulV2 BatchMatMulV3 MatMul Pow",
    "makes an infinite result finite",
    _runs_without_xnnpack,
    needs_extremes=True,
)
def unclamped(*operands: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    (result,) = same_op(op, attrs, operands)
    largest = result.dtype.max
    return masked(result != -largest, masked(result != largest, result, math.inf), -math.inf)


def _may_be_seeded_anew(node: Node) -> bool:
    """LiteRT prepares an op again after a size was computed or changed, and that resets it."""
    if not (node.attrs["seed"] or node.attrs["seed2"]):
        return False
    nodes = (*(param.node for param in node.function.params), *node.function.nodes)
    computed = [value for other in nodes if other.op != "Const" for value in other.outputs]
    return any(v.dtype.is_integer or not v.shape.is_fully_defined() for v in computed)


@KERNELS.avoids(
    "Multinomial RandomStandardNormal RandomUniform", "repeats seeded numbers", _may_be_seeded_anew
)
def without_seed(*operands: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    return same_op(op, attrs, operands, seed=0, seed2=0)[0]
