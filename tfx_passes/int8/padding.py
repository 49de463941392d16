"""Taking pads into convolutions, as runtimes do for floats but not for int8."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfx_passes.ir import Builder, Node, Value
from tfx_passes.lowerings.windows import same_padding
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import Rule, RulePass
from tfx_passes.rewriting.patterns import Op

_PAD = Op("Pad", "x", Op("Const", name="margins"))


def _is_unpadded(node: Node) -> bool:
    return (node.attrs["padding"], node.attrs["data_format"]) == (b"VALID", b"NHWC")


@dataclass(frozen=True)
class AbsorbPads(RulePass):
    name = "absorb-pads"

    def rules(self, context: Context) -> Iterator[Rule]:
        padded = Op(("Conv2D", "DepthwiseConv2dNative"), _PAD, "kernel", where=_is_unpadded)
        yield Rule(_PAD, _drop_if_empty, "pads dropped", if_protected="skip")
        yield Rule(padded, _absorb, "pads absorbed", if_protected="skip")


def _pairs(margins: Value) -> list[tuple[int, ...]]:
    return list(map(tuple, margins.node.attrs["value"].numpy().tolist()))


def _drop_if_empty(node: Node, context: Context, x: Value, margins: Value) -> Value | None:
    return None if any(map(any, _pairs(margins))) else Builder.replacing(node).identity(x)


def _absorb(node: Node, context: Context, x: Value, margins: Value, kernel: Value) -> bool:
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
