"""Making transposes, or something cheaper in their place, and cancelling them."""

import numpy as np
import tensorflow as tf

from tfx_passes.ir import Builder, Function, Node, Tensor, Value
from tfx_passes.passes.layout.orders import (
    Order,
    is_to_first,
    is_to_last,
    order_of,
    permuted,
    permuted_shape,
    to_last,
)


def _padded(shape: tf.TensorShape, rank: int) -> list[int | None]:
    return [None] * rank if shape.rank is None else [1] * (rank - shape.rank) + shape.as_list()


def _is_reshape(dims: list[int | None], order: Order) -> bool:
    moved = [axis for axis in order if dims[axis] != 1]
    return moved == sorted(moved) and dims.count(None) < 2 and 0 not in dims


def moves_nothing(shape: tf.TensorShape, rank: int) -> bool:
    """Whether a Reshape puts the channels last, as it does for a scale of shape [C, 1, 1]."""
    return _is_reshape(_padded(shape, rank), to_last(rank))


def transpose(builder: Builder, value: Value, order: Order, shape: tf.TensorShape) -> Value:
    """``shape`` is that of ``value``."""
    operands, spec = (
        [value, builder.constant(order)],
        (value.dtype.base_dtype, permuted_shape(shape, order)),
    )
    attrs, name = {"T": spec[0]}, f"{builder.prefix}Transpose"
    node = builder.function.add_node("Transpose", operands, [spec], attrs, name, builder.device)
    node.add_controls(builder.controls)
    return node.output


def _reshape(builder: Builder, value: Value, dims: list[int | None]) -> Value:
    result = builder.op("Reshape", value, builder.constant([dim or -1 for dim in dims]))
    result.shape = tf.TensorShape(dims)
    return result


def _operand_of(node: Node) -> Value:
    """What a Transpose reads, to be used in its place."""
    builder = Builder.replacing(node)
    return builder.identity(node.inputs[0]) if node.controls else node.inputs[0]


def with_channels_last(builder: Builder, value: Value, shape: tf.TensorShape, rank: int) -> Value:
    """``value``, broadcast to ``rank`` and with its second axis last."""
    dims, order = _padded(shape, rank), to_last(rank)
    if is_to_first(value.node) and shape.rank == rank:
        return _operand_of(value.node)
    if all(dim == 1 for dim in dims):
        return value
    if value.node.op == "Const" and (tensor := value.constant()) and not value.node.controls:
        return builder.constant(
            Tensor.of(tensor.numpy().reshape(np.array(dims)).transpose(order), value.dtype)
        )
    if _is_reshape(dims, order):
        return _reshape(builder, value, permuted(dims, order))
    for _ in range(rank - (shape.rank or rank)):
        value = builder.op("ExpandDims", value, builder.constant(0))
    return transpose(builder, value, order, tf.TensorShape(dims))


def cancel_transposes(function: Function) -> int:
    """Merge each transpose to or from channels-last with one next to it; return how many."""
    merged = 0
    for node in function.sorted_nodes():
        before = node.inputs[0].node if node.op == "Transpose" else node
        first, second = order_of(before), order_of(node)
        if first and second and any(is_to_first(n) or is_to_last(n) for n in (before, node)):
            order, attrs = permuted(first, second), {"T": node.output.dtype}
            if order == sorted(order):
                node.become("Identity", [_operand_of(before)], attrs)
            else:
                node.set_inputs([_operand_of(before), Builder(function, node.name).constant(order)])
            merged += 1
    return merged


def tidy(function: Function, old: set[Node]) -> None:
    """Drop the transposes that nothing reads, and reshape where a new one would move nothing."""
    for node in reversed(function.sorted_nodes()):
        is_spare = node.op in ("Transpose", "Const") or (node.op == "Identity" and node not in old)
        if is_spare and not (node.pinned or node.output.users):
            node.retire()
        elif node not in old and (order := order_of(node)):
            value = node.inputs[0]
            if _is_reshape(_padded(value.shape, len(order)), order):
                node.replace_with(
                    [_reshape(Builder.replacing(node), value, node.output.shape.as_list())]
                )
