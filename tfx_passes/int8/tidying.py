"""Small rewrites without which an op would stay in floats, or cost time in int8."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfx_passes.ir import Builder, Node, Value
from tfx_passes.lowerings.windows import same_padding
from tfx_passes.ops.traits import GRADIENT_MARK
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import Rule, RulePass
from tfx_passes.rewriting.patterns import Op

_PAD = Op("Pad", "x", Op("Const", name="margins"))
_BY_CONSTANT = Op("RealDiv", "x", Op("Const", name="divisor"))
_WITH_GRADIENT = Op("IdentityN", where=lambda node: node.has_custom_gradient and not node.pinned)


def _is_unpadded(node: Node) -> bool:
    return (node.attrs["padding"], node.attrs["data_format"]) == (b"VALID", b"NHWC")


@dataclass(frozen=True)
class TidyForInt8(RulePass):
    name = "tidy-for-int8"

    def rules(self, context: Context) -> Iterator[Rule]:
        padded = Op(("Conv2D", "DepthwiseConv2dNative"), _PAD, "kernel", where=_is_unpadded)
        yield Rule(_PAD, _drop_if_empty, "pads dropped", if_protected="skip")
        yield Rule(padded, _absorb, "pads absorbed", if_protected="skip")
        yield Rule(_BY_CONSTANT, _multiply_instead, "divisions replaced", if_protected="skip")
        yield Rule(_WITH_GRADIENT, _drop_gradient, "gradients dropped", if_protected="rewrite")


def _drop_gradient(node: Node, context: Context) -> bool:
    """That of ``tf.nn.silu`` would hide its ops from those around it."""
    del node.attrs[GRADIENT_MARK]
    return True


def _multiply_instead(node: Node, context: Context, x: Value, divisor: Value) -> Value | None:
    numbers = divisor.node.attrs["value"].numpy()
    if x.dtype is not tf.float32 or not (np.abs(numbers) > 1e-30).all():
        return None
    builder = Builder.replacing(node)
    return builder.op("Mul", x, builder.constant(1 / numbers, tf.float32))


def _pairs(margins: Value) -> list[tuple[int, ...]]:
    return list(map(tuple, margins.node.attrs["value"].numpy().tolist()))


def _drop_if_empty(node: Node, context: Context, x: Value, margins: Value) -> Value | None:
    return None if any(map(any, _pairs(margins))) else Builder.replacing(node).identity(x)


def _absorb(node: Node, context: Context, x: Value, margins: Value, kernel: Value) -> bool:
    """Runtimes do this for floats only."""
    batch, *sides, channels = _pairs(margins)
    if any((*batch, *channels)) or node.inputs[0].node.controls:
        return False
    strides, rates = node.attrs["strides"][1:3], node.attrs["dilations"][1:3]
    is_same = False
    if x.shape[1:3].is_fully_defined() and kernel.shape.is_fully_defined():
        reaches = [(size - 1) * rate for size, rate in zip(kernel.shape, rates, strict=False)]
        is_same = list(map(tuple, same_padding(x.shape[1:3].as_list(), strides, reaches))) == sides
    explicit = () if is_same else (*batch, *sides[0], *sides[1], *channels)
    node.attrs.update(padding=b"SAME" if is_same else b"EXPLICIT", explicit_paddings=explicit)
    node.set_input(0, x)
    return True
