"""Repairs that let ``tf.vectorized_map`` run over the gradient of a loop with tensor lists.

TensorFlow vectorises a list by giving each of its elements a first axis for the batch.
"""

from typing import Any

import tensorflow as tf

from tfx_passes._tf_private import copy_handle_data, pfor

_STOCK = {op: pfor._pfor_converter_registry[op] for op in ("ZerosLike", "TensorListElementShape")}


def _zeros_like(operands: Any) -> Any:
    """TensorFlow's rule takes a list for a tensor of numbers."""
    x = operands.stacked_input(0)
    if x.dtype != tf.variant:
        return _STOCK["ZerosLike"](operands)
    zeros = tf.raw_ops.ZerosLike(x=x)
    copy_handle_data(x, zeros)
    return pfor.wrap(zeros, True)


def _element_shape(operands: Any) -> Any:
    """TensorFlow's rule turns -1, which stands for any shape, into the shape of a scalar."""
    handle = pfor._untile_variant(operands.stacked_input(0))
    shape = tf.raw_ops.TensorListElementShape(
        input_handle=handle, shape_type=operands.get_attr("shape_type")
    )
    sizes, declared = tf.reshape(shape, [-1]), operands.outputs[0].shape
    if declared.rank == 1 and declared[0] is not None:
        return pfor.wrap(tf.broadcast_to(sizes, [declared[0] + 1])[1:], False)
    return pfor.wrap(tf.cond(tf.rank(shape) > 0, lambda: sizes[1:], lambda: shape), False)


def use_repairs(is_on: bool) -> None:
    ours = {"ZerosLike": _zeros_like, "TensorListElementShape": _element_shape}
    pfor._pfor_converter_registry.update(ours if is_on else _STOCK)
