"""The table of TFLite's spellings, and the ops that have a builtin of their own.

XNNPACK goes by the ranks in the file, so every step is given its shape.
"""

from typing import Any

import tensorflow as tf

from tfx_passes.backends.writing.blocks import Block, Emitters, Wire
from tfx_passes.ir import Node

Attrs = dict[str, Any]


def shape_of(block: Block, x: Wire) -> Wire:
    if x.shape.is_fully_defined():
        return Wire.of(x.shape.as_list(), tf.int32)
    return block.add("SHAPE", x, dtype=tf.int32, shape=[x.shape.rank], outType=tf.int32)


def _copy(block: Block, x: Wire) -> Wire:
    return block.add("RESHAPE", x, shape_of(block, x), shape=x.shape)


EMITTERS = Emitters(tf.int32, _copy)
emits, fuses = EMITTERS.emits, EMITTERS.fuses

# The builtins that take an op's operands as they are.
BUILTINS = {
    "Abs": "ABS", "Add": "ADD", "AddV2": "ADD", "All": "REDUCE_ALL", "Any": "REDUCE_ANY",
    "ArgMax": "ARG_MAX", "ArgMin": "ARG_MIN", "Atan2": "ATAN2",
    "BatchToSpaceND": "BATCH_TO_SPACE_ND", "BiasAdd": "ADD", "Bitcast": "BITCAST",
    "BitwiseXor": "BITWISE_XOR", "BroadcastArgs": "BROADCAST_ARGS", "BroadcastTo": "BROADCAST_TO",
    "Bucketize": "BUCKETIZE", "Cast": "CAST", "Ceil": "CEIL", "ComplexAbs": "COMPLEX_ABS",
    "Cos": "COS", "Cumsum": "CUMSUM", "DepthToSpace": "DEPTH_TO_SPACE", "Div": "DIV", "Elu": "ELU",
    "Equal": "EQUAL", "Exp": "EXP", "ExpandDims": "EXPAND_DIMS", "Fill": "FILL", "Floor": "FLOOR",
    "FloorDiv": "FLOOR_DIV", "FloorMod": "FLOOR_MOD", "GatherNd": "GATHER_ND",
    "Greater": "GREATER", "GreaterEqual": "GREATER_EQUAL", "Imag": "IMAG",
    "LRN": "LOCAL_RESPONSE_NORMALIZATION", "LeakyRelu": "LEAKY_RELU", "Less": "LESS",
    "LessEqual": "LESS_EQUAL", "Log": "LOG", "LogSoftmax": "LOG_SOFTMAX",
    "LogicalAnd": "LOGICAL_AND", "LogicalNot": "LOGICAL_NOT", "LogicalOr": "LOGICAL_OR",
    "Max": "REDUCE_MAX", "Maximum": "MAXIMUM", "Mean": "MEAN", "Min": "REDUCE_MIN",
    "Minimum": "MINIMUM", "MirrorPad": "MIRROR_PAD", "Mul": "MUL",
    "Multinomial": "MULTINOMIAL", "Neg": "NEG", "NonMaxSuppressionV4": "NON_MAX_SUPPRESSION_V4",
    "NotEqual": "NOT_EQUAL", "OneHot": "ONE_HOT", "Pack": "PACK", "Pad": "PAD", "PadV2": "PADV2",
    "Pow": "POW", "Prod": "REDUCE_PROD", "RFFT2D": "RFFT2D",
    "RandomStandardNormal": "RANDOM_STANDARD_NORMAL", "RandomUniform": "RANDOM_UNIFORM",
    "Range": "RANGE", "Real": "REAL", "RealDiv": "DIV", "Relu": "RELU", "Relu6": "RELU6",
    "Reshape": "RESHAPE", "ResizeBilinear": "RESIZE_BILINEAR",
    "ResizeNearestNeighbor": "RESIZE_NEAREST_NEIGHBOR", "ReverseSequence": "REVERSE_SEQUENCE",
    "ReverseV2": "REVERSE_V2", "RightShift": "RIGHT_SHIFT", "Rint": "ROUND", "Round": "ROUND",
    "Rsqrt": "RSQRT", "ScatterNd": "SCATTER_ND", "Select": "SELECT", "SelectV2": "SELECT_V2",
    "Shape": "SHAPE", "Sigmoid": "LOGISTIC", "Sign": "SIGN", "Sin": "SIN", "Slice": "SLICE",
    "Softmax": "SOFTMAX", "SpaceToBatchND": "SPACE_TO_BATCH_ND", "SpaceToDepth": "SPACE_TO_DEPTH",
    "Split": "SPLIT", "SplitV": "SPLIT_V", "Sqrt": "SQRT", "Square": "SQUARE",
    "SquaredDifference": "SQUARED_DIFFERENCE", "Squeeze": "SQUEEZE",
    "StridedSlice": "STRIDED_SLICE", "Sub": "SUB", "Sum": "SUM", "Tanh": "TANH", "Tile": "TILE",
    "TopKV2": "TOPK_V2", "Transpose": "TRANSPOSE", "TruncateDiv": "DIV", "Unique": "UNIQUE",
    "Unpack": "UNPACK", "UnsortedSegmentMax": "UNSORTED_SEGMENT_MAX",
    "UnsortedSegmentMin": "UNSORTED_SEGMENT_MIN", "UnsortedSegmentProd": "UNSORTED_SEGMENT_PROD",
    "UnsortedSegmentSum": "UNSORTED_SEGMENT_SUM", "Where": "WHERE",
    "XlaDynamicUpdateSlice": "DYNAMIC_UPDATE_SLICE",
}  # fmt: skip

# For each attribute that a builtin has too, the name of its option.
OPTIONS = {
    "N": "valuesCount", "align_corners": "alignCorners", "alpha": "alpha", "axis": "axis",
    "batch_dim": "batchDim", "begin_mask": "beginMask", "beta": "beta", "bias": "bias",
    "block_size": "blockSize", "boundaries": "boundaries", "depth_radius": "radius",
    "ellipsis_mask": "ellipsisMask", "end_mask": "endMask", "exclusive": "exclusive",
    "half_pixel_centers": "halfPixelCenters", "keep_dims": "keepDims", "mode": "mode",
    "new_axis_mask": "newAxisMask", "num": "num", "num_split": "numSplits",
    "out_idx": "idxOutType", "out_type": "outType", "output_type": "outputType",
    "reverse": "reverse", "seed": "seed", "seed2": "seed2", "seq_dim": "seqDim",
    "shrink_axis_mask": "shrinkAxisMask", "squeeze_dims": "squeezeDims",
}  # fmt: skip


@emits(BUILTINS)
def builtin(block: Block, node: Node, *operands: Wire) -> list[Wire]:
    options = {OPTIONS[key]: value for key, value in node.attrs.items() if key in OPTIONS}
    if node.op == "Softmax":
        options["beta"] = 1.0
    specs = [value.spec for value in node.outputs]
    return block.add_many(BUILTINS[node.op], operands, specs, **options)
