"""Ops that read a variable, as the same ops on a tensor."""

import tensorflow as tf

from tfx_passes.ir import Builder, Node, Value
from tfx_passes.ops.state import INITIALIZATION_TESTS


def read_tensor(node: Node, tensor: Value) -> None:
    """Replace ``node``, which looks at a variable, given that the variable holds ``tensor``."""
    builder, attrs = Builder.replacing(node), node.attrs
    if node.op == "ReadVariableOp":
        result = builder.identity(tensor)
    elif node.op == "ResourceGather":
        indices, batch_dims = node.inputs[1], attrs["batch_dims"]
        axis = builder.constant(batch_dims)
        result = builder.op("GatherV2", tensor, indices, axis, batch_dims=batch_dims)
    elif node.op == "ResourceGatherNd":
        result = builder.op("GatherNd", tensor, node.inputs[1])
    elif node.op == "VariableShape":
        result = builder.op("Shape", tensor, out_type=attrs["out_type"])
    elif node.op in INITIALIZATION_TESTS:
        result = builder.constant(True, tf.bool)
    else:  # A TF1 reference is read by the op that uses it.
        return
    if result.shape.is_compatible_with(node.output.shape):
        result.shape = result.shape.merge_with(node.output.shape)
    result.node.name = node.name
    node.replace_with([result])


def retype(value: Value, dtype: tf.DType, shape: tf.TensorShape) -> None:
    """Let something else flow through a parameter, a region's output or an Identity."""
    value.dtype, value.shape, value.handle_data = dtype, shape, ()
    node = value.node
    if node.op == "Identity":
        node.attrs["T"] = dtype
    elif node.op == "IdentityN":
        node.attrs["T"] = tuple(output.dtype for output in node.outputs)
