"""StridedSliceAssign: slice the positions of the elements, then overwrite those."""

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.passes.resources.decompose.formula import (
    Formula,
    Tensors,
    unless_movable,
    variable_shape,
)
from tfx_passes.passes.resources.decompose.rows import Rows, overwrite
from tfx_passes.passes.resources.decompose.sizes import count, dims, positions, reshape, shaped_like

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_MOST_ELEMENTS = 2**30  # The variable followed by the value must have int32 positions.


def strided_slice_assign(
    var: tf.Tensor,
    begin: tf.Tensor,
    end: tf.Tensor,
    strides: tf.Tensor,
    value: tf.Tensor,
    **masks: int,
) -> Tensors:
    size = count(var)
    targets = tf.raw_ops.StridedSlice(
        input=shaped_like(positions(size), var), begin=begin, end=end, strides=strides, **masks
    )
    rows = Rows(reshape(targets, [count(targets)]), size, distinct=True)
    value = reshape(_broadcast(value, targets), [count(targets)])
    return (shaped_like(overwrite(reshape(var, [size]), rows, value), var),)


def _broadcast(value: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """As in NumPy's assignment, ``value`` may have further leading dimensions of one."""
    if value.shape.rank is None or like.shape.rank is None:
        value = reshape(value, tf.shape(value)[tf.maximum(tf.rank(value) - tf.rank(like), 0) :])
    elif value.shape.rank > like.shape.rank:
        value = reshape(value, dims(value, value.shape.rank - like.shape.rank))
    if value.shape.is_fully_defined() and value.shape == like.shape:
        return value
    return tf.raw_ops.BroadcastTo(input=value, shape=tf.convert_to_tensor(dims(like), tf.int32))


def _why_not(node: Node) -> str | None:
    if (variable_shape(node.inputs[0]).num_elements() or 0) >= _MOST_ELEMENTS:
        return "the variable has too many elements to number; update its rows with scatter_update"
    return unless_movable(node)


FORMULAS = dict.fromkeys(
    ("StridedSliceAssign", "ResourceStridedSliceAssign"),
    Formula(strided_slice_assign, _why_not, _MASKS),
)
