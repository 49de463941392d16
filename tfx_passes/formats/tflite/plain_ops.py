"""The builtins without weights."""

import inspect
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfx_passes.errors import RefusedError
from tfx_passes.formats.tflite.flatbuffer import Operator
from tfx_passes.formats.tflite.table import ACTIVATIONS, reads
from tfx_passes.ir.op_defs import op_def

# TensorFlow has these under the same name, with the same operands.
_SAME_NAME = (
    "ABS ATAN2 BITWISE_XOR BROADCAST_ARGS BROADCAST_TO CEIL COS ELU EQUAL EXP EXPAND_DIMS FLOOR "
    "FLOOR_DIV FLOOR_MOD GATHER_ND GREATER GREATER_EQUAL LESS LESS_EQUAL LOG LOGICAL_AND "
    "LOGICAL_NOT LOGICAL_OR MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MINIMUM MUL NEG NOT_EQUAL PAD POW "
    "RANK RELU RELU6 REVERSE_V2 RIGHT_SHIFT ROUND RSQRT SCATTER_ND SEGMENT_SUM SELECT SELECT_V2 "
    "SIGN SIN SLICE SQRT SQUARE SQUARED_DIFFERENCE SUB TANH TILE TRANSPOSE WHERE ZEROS_LIKE"
)
_OTHER_NAMES = {
    "ADD": "AddV2", "BATCH_TO_SPACE_ND": "BatchToSpaceND", "LOGISTIC": "Sigmoid",
    "SPACE_TO_BATCH_ND": "SpaceToBatchND", "MEAN": "Mean", "SUM": "Sum", "REDUCE_ALL": "All",
    "REDUCE_ANY": "Any", "REDUCE_MAX": "Max", "REDUCE_MIN": "Min", "REDUCE_PROD": "Prod",
}  # fmt: skip


def _raw_op(op: Operator, *operands: tf.Tensor, **attrs: Any) -> Any:
    function = getattr(tf.raw_ops, _OTHER_NAMES.get(op.kind) or op.kind.title().replace("_", ""))
    arguments = dict(zip(inspect.signature(function).parameters, operands, strict=False))
    return function(**arguments, **attrs)


@reads(" ".join([_SAME_NAME, *_OTHER_NAMES]))
def _as_it_is(op: Operator, *operands: tf.Tensor) -> tf.Tensor:
    attrs = {"keep_dims": op.options.keepDims} if hasattr(op.options, "keepDims") else {}
    return _raw_op(op, *operands, **attrs)


def _scalar(x: tf.Tensor) -> tf.Tensor:
    """Where TensorFlow wants a scalar, TFLite also takes a vector of one."""
    if x.shape.rank == 0:
        return x
    known = tf.get_static_value(x)
    return tf.reshape(x, []) if known is None else tf.constant(known.reshape([]))


def _type(op: Operator, number: int = 0) -> tf.DType:
    return op.outputs[number].dtype


def _seeds(op: Operator) -> dict[str, int]:
    return {key: getattr(op.options, key, 0) for key in ("seed", "seed2")}


_SHORT: dict[str, Any] = {
    "ADD_N": lambda op, *xs: tf.add_n(xs),
    "ARG_MAX": lambda op, x, axis: tf.argmax(x, _scalar(axis), _type(op)),
    "ARG_MIN": lambda op, x, axis: tf.argmin(x, _scalar(axis), _type(op)),
    "BITCAST": lambda op, x: tf.bitcast(x, _type(op)),
    "BUCKETIZE": lambda op, x: tf.raw_ops.Bucketize(
        input=x, boundaries=np.asarray(op.options.boundaries).tolist()
    ),
    "CAST": lambda op, x: tf.cast(x, _type(op)),
    "COMPLEX_ABS": lambda op, x: tf.abs(x),
    "CONCATENATION": lambda op, *xs: tf.concat(xs, op.options.axis),
    "CUMSUM": lambda op, x, axis: tf.cumsum(
        x, _scalar(axis), op.options.exclusive, op.options.reverse
    ),
    "DEPTH_TO_SPACE": lambda op, x: tf.nn.depth_to_space(x, op.options.blockSize),
    "DIV": lambda op, x, y: tf.truncatediv(x, y) if x.dtype.is_integer else x / y,
    "FAKE_QUANT": lambda op, x: tf.quantization.fake_quant_with_min_max_args(
        x, op.options.min, op.options.max, op.options.numBits, op.options.narrowRange
    ),
    "FILL": lambda op, shape, value: tf.fill(shape, _scalar(value)),
    "GELU": lambda op, x: tf.nn.gelu(x, getattr(op.options, "approximate", False)),
    "HARD_SWISH": lambda op, x: x * tf.nn.relu6(x + 3) * (1 / 6),
    "IMAG": lambda op, x: tf.math.imag(x),
    "L2_NORMALIZATION": lambda op, x: tf.math.l2_normalize(x, -1),
    "LEAKY_RELU": lambda op, x: tf.nn.leaky_relu(x, op.options.alpha),
    "LOCAL_RESPONSE_NORMALIZATION": lambda op, x: tf.nn.lrn(
        x, op.options.radius, op.options.bias, op.options.alpha, op.options.beta
    ),
    "LOG_SOFTMAX": lambda op, x: tf.nn.log_softmax(x),
    "MIRROR_PAD": lambda op, x, by: tf.pad(x, by, ("REFLECT", "SYMMETRIC")[op.options.mode]),
    "MULTINOMIAL": lambda op, logits, count: tf.raw_ops.Multinomial(
        logits=logits, num_samples=_scalar(count), output_dtype=_type(op), **_seeds(op)
    ),
    "ONE_HOT": lambda op, x, *rest: tf.one_hot(x, *map(_scalar, rest), op.options.axis),
    "PACK": lambda op, *xs: tf.stack(xs, op.options.axis),
    "PADV2": lambda op, x, by, value: tf.pad(x, by, constant_values=_scalar(value)),
    "RANDOM_STANDARD_NORMAL": lambda op, shape: tf.raw_ops.RandomStandardNormal(
        shape=shape, dtype=_type(op), **_seeds(op)
    ),
    "RANDOM_UNIFORM": lambda op, shape: tf.raw_ops.RandomUniform(
        shape=shape, dtype=_type(op), **_seeds(op)
    ),
    "RANGE": lambda op, *limits: tf.range(*map(_scalar, limits)),
    "REAL": lambda op, x: tf.math.real(x),
    "RELU_0_TO_1": lambda op, x: tf.clip_by_value(x, 0, 1),
    "RELU_N1_TO_1": lambda op, x: ACTIVATIONS[2](x),
    "REVERSE_SEQUENCE": lambda op, x, lengths: tf.reverse_sequence(
        x, lengths, op.options.seqDim, op.options.batchDim
    ),
    "RFFT2D": lambda op, x, lengths: tf.signal.rfft2d(x, lengths),
    "SHAPE": lambda op, x: tf.shape(x, _type(op)),
    "SOFTMAX": lambda op, x: tf.nn.softmax(x if op.options.beta == 1 else x * op.options.beta),
    "SPACE_TO_DEPTH": lambda op, x: tf.nn.space_to_depth(x, op.options.blockSize),
    "SPARSE_TO_DENSE": lambda op, at, shape, values, default: tf.raw_ops.SparseToDense(
        sparse_indices=at, output_shape=shape, sparse_values=values,
        default_value=_scalar(default), validate_indices=False,
    ),
    "SPLIT": lambda op, axis, x: tf.split(x, len(op.outputs), _scalar(axis)),
    "SPLIT_V": lambda op, x, sizes, axis: tf.raw_ops.SplitV(
        value=x, size_splits=sizes, axis=_scalar(axis), num_split=len(op.outputs)
    ),
    "TOPK_V2": lambda op, x, k: tf.math.top_k(x, _scalar(k), index_type=_type(op, 1)),
    "UNIQUE": lambda op, x: tf.unique(x, _type(op, 1)),
    "UNPACK": lambda op, x: tf.unstack(x, len(op.outputs), op.options.axis),
}  # fmt: skip
for _kind, _read in _SHORT.items():
    reads(_kind)(_read)


@reads("QUANTIZE DEQUANTIZE DENSIFY")
def _convert(op: Operator, x: tf.Tensor) -> tf.Tensor:
    """The result is rounded afterwards, like that of any op."""
    return x if op.outputs[0].scaling else tf.cast(x, _type(op))


@reads("RESHAPE")
def _reshape(op: Operator, x: tf.Tensor, shape: tf.Tensor | None = None) -> tf.Tensor:
    """Old files have the shape as an option, and [0] there for a scalar."""
    if shape is not None and shape.shape.rank in (1, None):
        return tf.reshape(x, shape)
    sizes = getattr(op.options, "newShape", None)
    sizes = [] if sizes is None or list(sizes) == [0] else sizes
    return tf.reshape(x, np.asarray(sizes, np.int32))


@reads("SQUEEZE")
def _squeeze(op: Operator, x: tf.Tensor) -> tf.Tensor:
    axes = getattr(op.options, "squeezeDims", None)
    return tf.squeeze(x, None if axes is None else np.asarray(axes).tolist())


@reads("STRIDED_SLICE")
def _strided_slice(
    op: Operator, x: tf.Tensor, begin: tf.Tensor, end: tf.Tensor, strides: tf.Tensor
) -> tf.Tensor:
    kinds = ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
    masks = (getattr(op.options, f"{kind}Mask") for kind in kinds)
    return tf.strided_slice(x, begin, begin + end if op.options.offset else end, strides, *masks)


@reads("UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM")
def _segments(op: Operator, data: tf.Tensor, ids: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return getattr(tf.math, op.kind.lower())(data, ids, _scalar(count))


@reads("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def _resize(op: Operator, x: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    flags = {
        "align_corners": getattr(op.options, "alignCorners", False),
        "half_pixel_centers": getattr(op.options, "halfPixelCenters", False),
    }
    return tf.cast(_raw_op(op, x, size, **flags), x.dtype)


@reads("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def _suppress(op: Operator, boxes: tf.Tensor, scores: tf.Tensor, *limits: tf.Tensor) -> Any:
    return _raw_op(op, boxes, scores, *map(_scalar, limits), pad_to_max_output_size=True)


@reads("DYNAMIC_UPDATE_SLICE")
def _update_slice(op: Operator, x: tf.Tensor, part: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """The start is moved so that the part fits. Only axes that it may not fill need indices."""
    start = tf.clip_by_value(tf.cast(start, tf.int32), 0, tf.shape(x) - tf.shape(part))
    pairs = enumerate(zip(x.shape, part.shape, strict=True))
    depth = 1 + max((axis for axis, (a, b) in pairs if a is None or a != b), default=-1)
    if not depth:
        return part
    ranges = [start[axis] + tf.range(tf.shape(part)[axis]) for axis in range(depth)]
    return tf.tensor_scatter_nd_update(x, tf.stack(tf.meshgrid(*ranges, indexing="ij"), -1), part)


@reads("DILATE")
def _dilate(op: Operator, x: tf.Tensor, factors: tf.Tensor, filler: tf.Tensor) -> tf.Tensor:
    for axis, factor in enumerate(tf.unstack(factors)):
        size = tf.shape(x)[axis]
        places = tf.range(tf.maximum((size - 1) * factor + 1, 0))
        margins = [[0, int(other == axis)] for other in range(x.shape.rank)]
        padded = tf.pad(x, margins, constant_values=_scalar(filler))
        x = tf.gather(padded, tf.where(places % factor == 0, places // factor, size), axis=axis)
    return x


@reads("REDUCE_WINDOW")
def _reduce_windows(
    op: Operator, x: tf.Tensor, first: tf.Tensor, *geometry: tf.Tensor
) -> tf.Tensor:
    reductions = (
        tf.reduce_sum,
        tf.reduce_prod,
        tf.reduce_min,
        tf.reduce_max,
        tf.reduce_all,
        tf.reduce_any,
    )
    reduce = dict(enumerate(reductions, 1))[op.options.reduceFunction]
    for axis, (size, stride, gap) in enumerate(zip(*map(tf.unstack, geometry), strict=True)):
        starts = tf.range(0, tf.shape(x, size.dtype)[axis] - (size - 1) * gap, stride)
        x = reduce(tf.gather(x, starts[:, None] + tf.range(size) * gap, axis=axis), axis + 1)
    return reduce([x, tf.fill(tf.shape(x), _scalar(first))], 0)


def flex_op(op: Operator, *operands: tf.Tensor) -> list[tf.Tensor]:
    """The file has TensorFlow's own node."""
    from flatbuffers import flexbuffers

    node = NodeDef.FromString(bytes(flexbuffers.GetRoot(op.options).AsVector[1].AsStringBytes))
    definition = op_def(node.op)
    if definition is None:
        raise RefusedError(f"the op {op} is not registered; give its library with --load-library")
    if definition.takes_functions:
        raise RefusedError(f"the op {op} calls a function that the file does not hold")
    attrs = {key: value for key, value in node.attr.items() if key in definition.attr_types}
    return list(
        tf.compat.v1.get_default_graph().create_op(node.op, list(operands), attrs=attrs).outputs
    )
