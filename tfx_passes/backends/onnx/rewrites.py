"""What the optimisers of tf2onnx get wrong between ops, and the ways round it."""

from typing import Any

import tensorflow as tf

from tfx_passes.backends.legality.shared_faults import cast_a_copy, is_folded, numbers_of
from tfx_passes.backends.onnx.faults import FAULTS, KERNELS
from tfx_passes.ir import Node, Value
from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.slices import masks_in
from tfx_passes.lowerings.tensors import lasting_copy, rank
from tfx_passes.ops import traits

raw = tf.raw_ops
_MAY_DO_NOTHING = (
    "Cast", "CheckNumerics", "EnsureShape", "Pad", "ReverseV2", "Slice", "Snapshot",
    "StopGradient", "StridedSlice", "Tile", "Transpose",
)  # fmt: skip


def may_merge_wrongly(node: Node) -> bool:
    """tf2onnx writes "as in the operand" for unknown sizes of a reshape, and then removes a
    reshape that made the operand."""
    shape = node.output.shape
    if node.inputs[1].constant() or (shape.rank is not None and shape.as_list().count(None) < 2):
        return False
    return once_simplified(node.inputs[0].source()).node.op in traits.RESHAPES


def once_simplified(value: Value) -> Value:
    """What is left of ``value`` if the converter drops each op that may do nothing."""
    while (earlier := _same_once_simplified(value.node)) is not None:
        value = earlier
    return value


def _same_once_simplified(node: Node) -> Value | None:
    """The operand of an op that the converter may find to do nothing."""
    if node.op in traits.NEUTRAL_OPERAND:
        for operand, other in (node.inputs, node.inputs[::-1]):
            if (constant := other.constant()) and (
                constant.numpy() == traits.NEUTRAL_OPERAND[node.op]
            ).all():
                return operand
    keeps_shape = node.op in _MAY_DO_NOTHING and node.inputs[0].shape == node.output.shape
    return node.inputs[0] if keeps_shape or node.op == "Identity" else None


@FAULTS.avoids("Reshape", "merges reshapes with several unknown sizes wrongly", may_merge_wrongly)
def reshape_apart(x: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    """The maximum changes nothing, but tf2onnx cannot see through it."""
    return tf.reshape(x, tf.maximum(shape, tf.constant(-1, shape.dtype)))


def bounds_equal_axes(node: Node) -> bool:
    """tf2onnx merges equal constants, and edits the axes in place to move a transpose."""
    rank, entries = node.inputs[0].shape.rank, node.inputs[1].shape.num_elements()
    if rank is None or rank < 2 or not entries:
        return False
    attrs, ellipsis = node.attrs, node.attrs["ellipsis_mask"]
    gap = rank + attrs["new_axis_mask"].bit_count() - entries
    listed = [entry for entry in range(entries) if not ellipsis >> entry & 1]
    axes = [entry + gap * (0 < ellipsis < 1 << entry) for entry in listed]
    unknown: list[Any] = [None] * entries
    begin, end, strides = (
        constant.numpy().tolist() if (constant := value.constant()) else unknown.copy()
        for value in node.inputs[1:]
    )
    for entry in listed:
        if attrs["shrink_axis_mask"] >> entry & 1:
            end[entry] = None if begin[entry] is None else begin[entry] + 1
        elif (attrs["begin_mask"] | attrs["new_axis_mask"]) >> entry & 1:
            begin[entry] = 0
    return any([vector[entry] for entry in listed] == axes for vector in (begin, end, strides))


@FAULTS.avoids("StridedSlice", "may take this slice's axes for its bounds", bounds_equal_axes)
def behind_a_new_axis(x: tf.Tensor, *limits: tf.Tensor, attrs: AttrKey) -> tf.Tensor:
    begin, end, strides = (
        tf.concat([tf.constant([first], vector.dtype), vector], 0)
        for first, vector in zip((0, 1, 1), limits, strict=True)
    )
    masks = (mask << 1 for mask in masks_in(attrs))
    return tf.squeeze(tf.strided_slice(tf.expand_dims(x, 0), begin, end, strides, *masks), 0)


def is_square_beside_unit_axis(node: Node) -> bool:
    """tf2onnx moves a transpose past ``x * x`` but keeps the old shape, by which it then decides
    whether a reshape would do."""
    shape = node.output.shape
    is_square = node.op != "Mul" or node.inputs[0].source() is node.inputs[1].source()
    return bool(is_square and (shape.rank or 0) > 1 and 1 in shape.as_list())


@FAULTS.avoids("Mul Square", "loses track of a square's shape", is_square_beside_unit_axis)
def square_otherwise(x: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
    return raw.Pow(x=x, y=tf.constant(2, x.dtype)) if x.dtype.is_floating else x * lasting_copy(x)


FAULTS.add("SquaredDifference", "loses track of a square's shape", is_square_beside_unit_axis)


def is_mistaken_for_bias(node: Node) -> bool:
    """After a convolution, tf2onnx goes by the length of a constant, and not by its axis."""
    shape = node.output.shape
    terms = [value.shape for value in node.inputs if value.constant() and value.shape.rank]
    return shape.rank in (4, 5) and any(
        term[-1] == 1 < term.num_elements() == max(term) == shape[-1] for term in terms
    )


@FAULTS.avoids("Add AddV2", "adds this along the channels", is_mistaken_for_bias)
def add_for_each_channel(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    x, constant = (x, y) if y.shape[-1] == 1 else (y, x)
    return x + tf.gather(constant, [0] * x.shape[-1], axis=constant.shape.rank - 1)


def gains_axes(node: Node) -> bool:
    """tf2onnx moves a transpose past the op, and gives the other operand one of too few axes."""
    count = node.output.shape.rank or 0
    return any(1 < (x.shape.rank or 0) < count and not is_folded(x) for x in node.inputs)


@FAULTS.avoids(
    "Add AddV2 Maximum Minimum Mul RealDiv Sub", "transposes an operand of more axes", gains_axes
)
def on_equal_ranks(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    while rank(x) != rank(y):
        x, y = (tf.expand_dims(x, 0), y) if rank(x) < rank(y) else (x, tf.expand_dims(y, 0))
    return getattr(raw, op)(x=x, y=y)


def undoes_rounding(node: Node) -> bool:
    """onnxruntime drops a cast to float16 together with the cast back."""
    rounding = node.inputs[0].source().node
    is_half = rounding.op == "Cast" and rounding.output.dtype is tf.float16
    return is_half and node.output.dtype.is_floating and not is_folded(node.output)


KERNELS.add("Cast", "skips the rounding to float16", undoes_rounding, cast_a_copy)


def _digits(dtype: tf.DType) -> int:
    """How many binary digits the type keeps."""
    if dtype.is_floating:
        return {"bfloat16": 8, "float16": 11, "float32": 24}.get(dtype.name, 53)
    return 1 if dtype.is_bool else 8 * dtype.size


def follows_lossy_cast(node: Node) -> bool:
    """tf2onnx drops a cast to floats before any other cast, and one to integers before a bool."""
    result, earlier = node.output.dtype, node.inputs[0].node
    if result.is_floating or is_folded(node.output):  # Such a cast rounds in any case.
        return False
    while (operand := _same_once_simplified(earlier)) is not None:
        before, after = operand.dtype, earlier.output.dtype
        is_lossy = _digits(after) < _digits(before) or (before.is_floating and after.is_integer)
        if is_lossy and (after.is_floating or result.is_bool):
            return True
        earlier = operand.node
    return False


FAULTS.add("Cast", "skips the cast before this one", follows_lossy_cast, cast_a_copy)


def divides_one(node: Node) -> bool:
    """onnxruntime makes ``y / x`` of ``1 / x * y``: for integers too, and it may lose ``y``."""
    return numbers_of(node.inputs[0]) == [1] and not node.output.dtype.is_unsigned


@KERNELS.avoids("Div RealDiv TruncateDiv", "merges this with a product wrongly", divides_one)
def negated_twice(one: tf.Tensor, x: tf.Tensor, op: str) -> tf.Tensor:
    return -getattr(raw, op)(x=-one, y=x)
