"""Asking TensorFlow about a single op: the shapes it gives, and the values it computes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from tfx_passes._tf_private import eager_context, eager_mode, quick_execute
from tfx_passes.ir.attrs import encode
from tfx_passes.ir.core import Node
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ir.tensor import Tensor

Dims = tuple[int | None, ...] | None
AttrKey = tuple[tuple[str, Any], ...]
_MOST_REPEATED_BYTES = 2**26  # Of operands that are stored as one value and a shape.


class Operand(NamedTuple):
    """What a shape function is told of one operand."""

    dtype: tf.DType
    dims: Dims
    constant: Tensor | None = None
    # The entries of an integer scalar or vector, as far as they are known.
    contents: tuple[int | None, ...] | None = None


def public_attrs(attrs: Mapping[str, Any]) -> AttrKey:
    """The attributes that a kernel can see, in hashable form."""
    return tuple(sorted(item for item in attrs.items() if item[0][0] != "_"))


def attr_protos(attrs: Sequence[tuple[str, Any]]) -> dict[str, AttrValue]:
    protos = {key: AttrValue() for key, _ in attrs}
    for key, value in attrs:
        encode(value, protos[key], {})
    return protos


@functools.lru_cache(maxsize=2**16)
def infer_shapes(op: str, attrs: AttrKey, operands: tuple[Operand, ...]) -> list[Dims] | None:
    """The result shapes by the op's own shape function, or None if it rejects the operands."""
    protos = attr_protos(attrs)
    with tf.Graph().as_default() as graph:
        try:
            created = graph.create_op(op, [_stand_in(o) for o in operands], attrs=protos)
        except (ValueError, TypeError, RuntimeError, tf.errors.OpError):  # Or it is a custom op.
            return None
    return [None if t.shape.rank is None else tuple(t.shape) for t in created.outputs]


def _stand_in(operand: Operand) -> tf.Tensor:
    dtype, contents = operand.dtype.base_dtype, operand.contents
    if operand.constant is not None:
        return tf.constant(operand.constant.numpy(), dtype)
    if contents is not None and None not in contents:
        return tf.constant(contents, dtype, operand.dims)
    if contents and any(entry is not None for entry in contents):
        unknown = tf.raw_ops.Placeholder(dtype=dtype, shape=())
        return tf.stack([unknown if entry is None else entry for entry in contents])
    return tf.raw_ops.Placeholder(dtype=dtype, shape=operand.dims)


def evaluate(node: Node, operands: Sequence[Tensor]) -> list[Tensor] | None:
    """Run the node's CPU kernel, or return None if it fails or there is none."""
    swell = sum(operand.nbytes - operand.stored_bytes for operand in operands)
    # A custom op that is not marked stateful may still do anything.
    if not hasattr(tf.raw_ops, node.op) or swell > _MOST_REPEATED_BYTES:
        return None
    with eager_mode(), tf.device("/CPU:0"):
        inputs = [tf.constant(operand.numpy(), operand.dtype) for operand in operands]
        try:
            results = kernel_of(node)(inputs)
        except tf.errors.OpError:
            return None
        return [Tensor.of(result.numpy(), result.dtype) for result in results]


def kernel_of(node: Node, op: str = "") -> Callable[[list[tf.Tensor]], list[tf.Tensor]]:
    """The node as a function of eager tensors. ``op`` stands in for its own op."""
    definition = op_def(op or node.op)
    assert definition is not None
    attrs: list[Any] = []
    for key, value in node.attrs.items():
        if key in definition.attr_types:
            attrs += [key, _eager_attr(value)]
    name, count, flat = (op or node.op).encode(), len(node.outputs), tuple(attrs) or None
    return lambda inputs: quick_execute(name, count, inputs, flat, eager_context()) or []


def _eager_attr(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_eager_attr(item) for item in value]
    if isinstance(value, tf.DType):
        return value.as_datatype_enum
    if isinstance(value, tf.TensorShape):
        return None if value.rank is None else value.as_list()
    return value
