"""The groups of ops that one int8 kernel computes."""

from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.ir import Node, Value
from tfx_passes.ops import traits
from tfx_passes.ops.int8 import BINARY_OPS


@dataclass(frozen=True)
class Layer:
    """An op, and the bias and the relu that follow it if nothing else reads their operand."""

    head: Node
    bias: Node | None = None
    activation: Node | None = None

    @property
    def nodes(self) -> list[Node]:
        return [node for node in (self.head, self.bias, self.activation) if node]

    @property
    def output(self) -> Value:
        return self.nodes[-1].output

    @property
    def bias_slot(self) -> int:
        assert self.bias is not None
        return int(self.bias.inputs[0].source() is self.head.output)

    @property
    def float_slots(self) -> list[int]:
        return [slot for slot, value in enumerate(self.head.inputs) if value.dtype is tf.float32]


def layer_at(head: Node, has_weights: bool) -> Layer:
    user, bias = only_user(head.output), None
    if has_weights and user and _adds_bias(user, head.output):
        user, bias = only_user(user.output), user
    is_fused = user and user.op in ("Relu", "Relu6") and (has_weights or head.op in BINARY_OPS)
    return Layer(head, bias, user if is_fused else None)


def only_user(value: Value) -> Node | None:
    user = next(iter(value.users)) if len(value.users) == 1 else None
    if user is None or user.is_protected:
        return None
    return only_user(user.output) if user.op == "Identity" else user


def _adds_bias(node: Node, value: Value) -> bool:
    if node.op not in traits.SUMS - {"AddN"} or node.attrs.get("data_format") == b"NCHW":
        return False
    bias = node.inputs[0].constant() or node.inputs[1].constant()
    if bias is None or not 0 < len(bias.shape) <= (value.shape.rank or 0):
        return False
    return bias.size == bias.shape[-1] == value.shape[-1]
