"""Reads of part of a variable, increments and counters."""

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.passes.resources.decompose.formula import (
    Formula,
    Tensors,
    unless_numeric,
    variable_dtype,
)
from tfx_passes.passes.resources.decompose.sizes import shaped_like


def assign_add(var: tf.Tensor, value: tf.Tensor) -> Tensors:
    return (tf.raw_ops.AddV2(x=var, y=shaped_like(value, var)),)


def assign_sub(var: tf.Tensor, value: tf.Tensor) -> Tensors:
    return (tf.raw_ops.Sub(x=var, y=shaped_like(value, var)),)


def gather(var: tf.Tensor, indices: tf.Tensor, *, batch_dims: int = 0) -> Tensors:
    if batch_dims < 0:
        raise ValueError("batch_dims is negative")
    return var, tf.raw_ops.GatherV2(
        params=var, indices=indices, axis=batch_dims, batch_dims=batch_dims
    )


def gather_nd(var: tf.Tensor, indices: tf.Tensor) -> Tensors:
    return var, tf.raw_ops.GatherNd(params=var, indices=indices)


def shape(var: tf.Tensor, *, out_type: tf.DType = tf.int32) -> Tensors:
    return var, tf.raw_ops.Shape(input=var, out_type=out_type)


def count_up_to(var: tf.Tensor, *, limit: int = 0) -> Tensors:
    below = var < limit
    check = tf.raw_ops.Assert(condition=below, data=[f"Reached limit of {limit}"])
    with tf.control_dependencies([check]):
        step = tf.cast(below, var.dtype)  # Where assertions are ignored, it still stops counting.
    # Not `var` itself: what is read from a TF1 variable shares its buffer, and would change too.
    return var + step, (var + step) - step


def _unless_dtype_is_known(node: Node) -> str | None:
    return None if variable_dtype(node) else "the graph does not say what dtype the variable has"


FORMULAS = {
    "AssignAdd": Formula(assign_add, unless_numeric),
    "AssignAddVariableOp": Formula(assign_add, unless_numeric),
    "AssignSub": Formula(assign_sub, unless_numeric),
    "AssignSubVariableOp": Formula(assign_sub, unless_numeric),
    "CountUpTo": Formula(count_up_to),
    "ResourceCountUpTo": Formula(count_up_to),
    "ResourceGather": Formula(gather),
    "ResourceGatherNd": Formula(gather_nd),
    "VariableShape": Formula(shape, _unless_dtype_is_known),
}
