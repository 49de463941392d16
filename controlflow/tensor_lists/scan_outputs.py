"""Collecting a loop's elements in the one form of list that tf2onnx turns into a scan output.

ONNX's Loop stacks a scan output at no cost for each iteration. tf2onnx makes one from a
Reserve, a single SetItem and a Stack, whatever their indices and sizes say, so only lists for
which that is right are given to it.
"""

import itertools
from collections.abc import Sequence

import tensorflow as tf

from controlflow.tensor_lists.streams import Stream
from tfx_passes.ir import Builder, Loop
from tfx_passes.ir.loop_edits import has_counter, prepend_counter, set_result
from tfx_passes.ops.lists import NATIVE_LIST_MARK
from tfx_passes.rules import splice


def collect_as_scan_outputs(loop: Loop, streams: Sequence[Stream]) -> None:
    function = loop.node.function
    outside, inside = Builder(function, loop.node.name), Builder(loop.body, "scan_output")
    numbers = itertools.count(len(function.nodes))
    if not has_counter(loop):
        prepend_counter(loop)
    for stream in streams:
        assert stream.count is not None
        element, mark = stream.element.output, {NATIVE_LIST_MARK: next(numbers)}
        declared = outside.constant([-1 if dim is None else dim for dim in stream.shape], tf.int32)
        dtype = {"element_dtype": element.dtype}
        empty = outside.op("TensorListReserve", declared, outside.constant(0), **dtype, **mark)
        slot = loop.add_carry(empty, empty.shape)
        operands = loop.body.params[slot], loop.body.params[0], element
        set_result(
            loop,
            slot,
            inside.op("TensorListSetItem", *operands, resize_if_index_out_of_bounds=True, **mark),
        )
        count = stream.count.output
        dims = stream.dims.output if stream.dims else splice(outside, _any_dims, count, declared)
        rows = outside.op("TensorListStack", loop.node.outputs[slot], dims, **dtype, **mark)
        rows.shape = stream.rows.output.shape
        stream.finish(splice(outside, _with_dims, rows, count, dims) if stream.dims else rows)


def _any_dims(count: tf.Tensor, declared: tf.Tensor) -> tf.Tensor:
    """TensorFlow will not stack no elements of unknown shape."""
    return tf.where(count > 0, declared, tf.maximum(declared, 0))


def _with_dims(rows: tf.Tensor, count: tf.Tensor, dims: tf.Tensor) -> tf.Tensor:
    """After no iterations, onnxruntime has to guess the shape."""
    result = tf.reshape(rows, tf.concat([[count], dims], 0))
    result.set_shape(rows.shape)
    return result
