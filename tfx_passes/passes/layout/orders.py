"""Orders of axes, and the transposes between them."""

from collections.abc import Sequence
from typing import TypeVar

import tensorflow as tf

from tfx_passes.ir import Node

_T = TypeVar("_T")
Order = tuple[int, ...]  # As Transpose takes it: where each of the result's axes comes from.


def to_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def to_first(rank: int) -> Order:
    return (0, rank - 1, *range(1, rank - 1))


def permuted(items: Sequence[_T], order: Order) -> list[_T]:
    return [items[axis] for axis in order]


def permuted_shape(shape: tf.TensorShape, order: Order) -> tf.TensorShape:
    return tf.TensorShape(permuted(shape.with_rank(len(order)).as_list(), order))


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def order_of(node: Node) -> Order | None:
    """The order, if ``node`` is a Transpose that can be looked through."""
    if node.op != "Transpose" or node.is_protected or node.inputs[0].is_ref:
        return None
    tensor = node.inputs[1].constant()
    order = () if tensor is None else tuple(tensor.numpy().ravel().tolist())
    return order if order and sorted(order) == list(range(len(order))) else None


def is_to_last(node: Node) -> bool:
    order = order_of(node) or ()
    return len(order) > 2 and order == to_last(len(order))


def is_to_first(node: Node) -> bool:
    order = order_of(node) or ()
    return len(order) > 2 and order == to_first(len(order))
