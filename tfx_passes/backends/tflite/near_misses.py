"""What TFLite's converter or XNNPACK simplifies, although the result is then another."""

import numpy as np
import tensorflow as tf

from tfx_passes.backends.legality.dilation import is_mistaken_for_dilation
from tfx_passes.backends.legality.shared_faults import is_folded, numbers_of, on_copies
from tfx_passes.backends.tflite.faults import FAULTS, KERNELS
from tfx_passes.ir import Node
from tfx_passes.lowerings.tensors import is_float, known, sizes
from tfx_passes.ops import traits
from tfx_passes.rewriting.patterns import Op

raw = tf.raw_ops


def is_broadcast_by_constant(node: Node) -> bool:
    """Whether one operand is a uniform constant, to whose shape the other is broadcast."""
    for x, bound in (node.inputs, node.inputs[::-1]):
        constant = bound.constant()
        if constant and bound.shape.rank and x.shape.rank is not None and not x.constant():
            return bool(x.shape != node.output.shape and np.unique(constant.numpy()).size == 1)
    return False


@FAULTS.avoids("Maximum Minimum Pow", "simplifies it, without the shape", is_broadcast_by_constant)
def broadcast_both(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    return getattr(raw, op)(x=x + tf.zeros_like(y), y=y + tf.zeros_like(x))


# Its patterns, such as that of a hard swish, take any uniform constant for a scalar.
FAULTS.add(
    "Add AddV2 Div Mul RealDiv Sub",
    "may lose the constant's shape",
    lambda node: is_float(node) and is_broadcast_by_constant(node),
    on_copies,
)
FAULTS.add(
    "BatchToSpaceND", "takes this for a dilated convolution", is_mistaken_for_dilation, on_copies
)
FAULTS.add(
    "GatherNd",
    "makes a slice of it, which takes no int16",
    lambda node: node.output.dtype is tf.int16 and is_folded(node.inputs[1]),
)


def _is_sized_by_empty_part(node: Node) -> bool:
    axis, shapes = numbers_of(node.inputs[-1]), [value.shape for value in node.inputs[:-1]]
    if not (axis and all(shape.rank for shape in shapes)):
        return False
    others = [shape for shape in shapes if shape[axis[0]] != 0]
    return len(others) == 1 < len(shapes) and others[0] != node.output.shape


@FAULTS.avoids("ConcatV2", "drops an empty part, and the sizes it tells", _is_sized_by_empty_part)
def only_part(*operands: tf.Tensor) -> tf.Tensor:
    *parts, axis = operands
    (part,) = (part for part in parts if part.shape[known(axis, "axis")] != 0)
    static = tf.concat(parts, axis).shape
    return tf.reshape(part, [a or b for a, b in zip(static, sizes(part), strict=True)])


def _multiplies_one_hot_rows(node: Node) -> bool:
    maker = node.inputs[0].source().node
    while maker.op == "Cast" or maker.op in traits.RESHAPES:
        maker = maker.inputs[0].source().node
    return maker.op in ("Equal", "OneHot")


FAULTS.add(
    " ".join(traits.MATRIX_PRODUCTS),
    "makes a lookup of it, which fails for an index out of range",
    _multiplies_one_hot_rows,
    on_copies,
)
FAULTS.add(
    "Cast",
    "takes any one-hot values for 1 and 0",
    lambda node: node.inputs[0].source().node.op == "OneHot",
    on_copies,
)

_MASK = Op("Cast", name="mask", where=lambda node: node.inputs[0].dtype.is_bool)
_ZERO = Op(None, where=lambda node: set(numbers_of(node.outputs[0]) or [1]) == {0})
_FOREGONE = (Op(("GreaterEqual", "Less"), _MASK, _ZERO), Op(("Greater", "LessEqual"), _ZERO, _MASK))


@FAULTS.avoids(
    "Greater GreaterEqual Less LessEqual",
    "knows the answer, and lacks the op to fill a tensor with it",
    lambda node: any(pattern.match(node) for pattern in _FOREGONE),
)
def compare_one_higher(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    return getattr(raw, op)(x=x + 1, y=y + 1)


def _is_matrix_squared(node: Node) -> bool:
    """XNNPACK may turn the transpose that made the second factor, and with it the first."""
    is_turned = any(node.attrs[flag] for flag in traits.MATRIX_PRODUCTS[node.op])
    return node.inputs[0].source() is node.inputs[1].source() and not is_turned


KERNELS.add(
    " ".join(traits.MATRIX_PRODUCTS), "may turn both factors", _is_matrix_squared, on_copies
)
