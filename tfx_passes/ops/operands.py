"""What the operands of ops stand for: data, weights, axes or shapes."""

from typing import NamedTuple

from tfx_passes.ops import traits

# Where ops have the operand that spells out their result's shape.
SHAPE_OPERAND = {
    "Reshape": 1, "BroadcastTo": 1, "Fill": 0, "RandomUniform": 0, "RandomStandardNormal": 0,
    "StatelessRandomUniformV2": 0, "StatelessRandomNormalV2": 0, "StridedSliceGrad": 0,
    "ScatterNd": 2, "Conv2DBackpropInput": 0, "Conv3DBackpropInputV2": 0,
}  # fmt: skip
# Their operands after the first say how large the result is.
SIZED_BY_OPERANDS = frozenset({
    "Pad", "PadV2", "MirrorPad", "Tile", "Reshape", "SpaceToBatchND", "BatchToSpaceND", "SplitV",
    "ResizeBilinear", "ResizeNearestNeighbor",
})  # fmt: skip
# XLA does not compute these while it compiles, even from constants, or gets them wrong.
NOT_COMPUTED_EARLY = traits.SCANS | traits.UNSORTED_SEGMENTS | {
    "Bincount", "DenseBincount", "ScatterNd", "TensorScatterAdd", "TensorScatterUpdate", "TopKV2",
}  # fmt: skip
# For each comparison: the operand that is the smaller one, and whether equal still passes.
COMPARISONS = {
    "Less": (0, False),
    "LessEqual": (0, True),
    "Greater": (1, False),
    "GreaterEqual": (1, True),
}
# Their integer operands are axes or amounts that hold for any size.
TAKES_NO_SIZES = traits.REDUCTIONS | traits.ARG_REDUCTIONS | traits.SCANS | traits.PADS | {
    "ConcatV2", "ExpandDims", "OneHot", "ReverseV2", "Split", "Transpose", "TopKV2",
}  # fmt: skip
# For the ops with a `data_format`: the operands that are images, those that have an entry for
# each axis, and whether the first result is an image.
IMAGE_OPERANDS: dict[str, tuple[tuple[int, ...], tuple[int, ...], bool]] = {
    **dict.fromkeys((
        *traits.CONVOLUTIONS, *traits.POOLS, *traits.BATCH_NORMS, *traits.DEPTH_SHUFFLES, "BiasAdd",
    ), ((0,), (), True)),
    **dict.fromkeys((
        "Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput",
    ), ((2,), (0,), True)),
    **dict.fromkeys((
        "Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter",
    ), ((0, 2), (), False)),
    **dict.fromkeys((
        "MaxPoolGrad", "MaxPool3DGrad", "MaxPoolGradGrad", "MaxPool3DGradGrad",
    ), ((0, 1, 2), (), True)),
    **dict.fromkeys((
        "FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3",
    ), ((0, 1), (), True)),
    **dict.fromkeys(("AvgPoolGrad", "AvgPool3DGrad"), ((1,), (0,), True)),
    **dict.fromkeys(("MaxPoolGradV2", "MaxPoolGradGradV2"), ((0, 1, 2), (3, 4), True)),
    "MaxPoolV2": ((0,), (1, 2), True),
    "BiasAddGrad": ((0,), (), False),
}  # fmt: skip
# They take rows of their first operand, as from an embedding.
ROW_LOOKUPS = traits.GATHERS | {
    f"SparseSegment{total}{count}"
    for total in ("Sum", "Mean", "SqrtN")
    for count in ("", "WithNumSegments")
}
# These take or give parts of a tensor. Each has the operands that hold its entries.
REARRANGED_OPERANDS = {
    **dict.fromkeys(("Slice", "StridedSlice", "SplitV", "Unpack", "ReverseV2"), slice(1)),
    **dict.fromkeys(("Pad", "Tile", "BroadcastTo"), slice(1)),
    **dict.fromkeys(("TensorListFromTensor", "TensorListGetItem"), slice(1)),
    "Split": slice(1, 2),
    "ConcatV2": slice(-1),
    "Pack": slice(None),
}


class AlongAxes(NamedTuple):
    data: slice  # The operands that it works on.
    axes: int  # The operand that names the axes.


# Ops that work along the axes that an operand names, and treat the other axes slice by slice.
ALONG_AXES = {
    **dict.fromkeys(
        (*traits.REDUCTIONS, *traits.ARG_REDUCTIONS, *traits.SCANS, "ReverseV2"),
        AlongAxes(slice(1), 1),
    ),
    "ConcatV2": AlongAxes(slice(-1), -1),
    "Split": AlongAxes(slice(1, 2), 0),
    "SplitV": AlongAxes(slice(1), 2),
}


def channel_axis(data_format: bytes) -> int:
    return -1 if data_format.endswith(b"C") else 1


# No entry of their integer results is further from 0 than the furthest of these operands'.
BOUNDING_OPERANDS = {
    **dict.fromkeys(
        (*traits.PICKS_FROM_FIRST, "Abs", "Cast", "FloorDiv", "Identity", "Neg"), slice(1)
    ),
    **dict.fromkeys(("Maximum", "Minimum", "Pack"), slice(None)),
    **dict.fromkeys(("Fill", "FloorMod", "Select", "SelectV2"), slice(1, None)),
    "ConcatV2": slice(-1),
    "Range": slice(2),
}
# XLA has to know the values of these operands while it compiles.
COMPILE_TIME_OPERANDS = {
    **{op: slice(slot, slot + 1) for op, slot in SHAPE_OPERAND.items()},
    **dict.fromkeys((*SIZED_BY_OPERANDS - {"PadV2"}, *traits.ARG_REDUCTIONS), slice(1, None)),
    **dict.fromkeys((*traits.REDUCTIONS, *traits.SCANS, "ExpandDims", "OneHot"), slice(1, 2)),
    **dict.fromkeys(("PadV2", "ReverseV2", "TopKV2", "Transpose", "CrossReplicaSum"), slice(1, 2)),
    **dict.fromkeys((*traits.UNSORTED_SEGMENTS, "GatherV2", "Slice"), slice(2, 3)),
    **dict.fromkeys(("Empty", "Split"), slice(1)),
    "ConcatV2": slice(-1, None),
    "Range": slice(None),
    "StridedSlice": slice(3, 4),
    "TensorListReserve": slice(1, 2),
}
