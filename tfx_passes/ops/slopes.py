"""How gradients pass through ops."""

from tfx_passes.ops import traits

# They move or add up entries, and each entry of an operand reaches the result.
LINEAR_IN_ALL_ENTRIES = frozenset({
    "BiasAdd", "BroadcastTo", "CheckNumerics", "ConcatV2", "ConjugateTranspose", "DepthToSpace",
    "EnsureShape", "ExpandDims", "Mean", "MirrorPad", "Pack", "Pad", "PadV2", "Reshape",
    "ReverseSequence", "ReverseV2", "Roll", "SpaceToBatchND", "SpaceToDepth", "Squeeze", "Sum",
    "Tile", "Transpose", "Fill", "ScatterNd", "TensorScatterAdd", "Diag", "MatrixDiagV3",
})  # fmt: skip
# The same, but they may leave entries out.
LINEAR_IN_SOME_ENTRIES = frozenset({
    "AvgPool", "BatchToSpaceND", "Cumsum", "DiagPart", "DynamicPartition", "GatherNd", "GatherV2",
    "MatrixBandPart", "MatrixDiagPartV3", "MatrixSetDiagV3", "SegmentMean", "SegmentSum", "Slice",
    "Split", "SplitV", "StridedSlice", "TensorScatterUpdate", "Unpack", "UnsortedSegmentSum",
})  # fmt: skip
# The axes of the first operand that one problem spans, or if negative, those that it does not.
PROBLEM_RANK = {
    **dict.fromkeys((
        "LogSoftmax", "Softmax", "SoftmaxCrossEntropyWithLogits", "TopKV2", "LRN", "Cross",
        "SparseSoftmaxCrossEntropyWithLogits", "FFT", "IFFT", "RFFT", "IRFFT", "RGBToHSV",
        "HSVToRGB",
    ), 1),
    **dict.fromkeys((
        "Cholesky", "LogMatrixDeterminant", "Lu", "MatrixDeterminant", "MatrixInverse",
        "MatrixSolve", "MatrixSquareRoot", "MatrixTriangularSolve", "Qr", "SelfAdjointEigV2", "Svd",
        "FFT2D", "IFFT2D", "RFFT2D", "IRFFT2D",
    ), 2),
    **dict.fromkeys((
        "MaxPool", "MaxPool3D", "MaxPoolV2", "AvgPool3D", "ResizeBilinear", "ResizeBicubic",
        "ResizeNearestNeighbor",
    ), -1),
}  # fmt: skip
BLOCKS_GRADIENTS = traits.ROUNDINGS | traits.FILLED_LIKE | {"PreventGradient", "StopGradient"}
# A zero gradient of the result gives zero for the operands, whatever those are.
KEEPS_ZERO_GRADIENTS = LINEAR_IN_ALL_ENTRIES | LINEAR_IN_SOME_ENTRIES | traits.ADDS | {
    "AddN", "Cast", "ClipByValue", "Complex", "Conj", "Identity", "Imag", "Maximum", "Minimum",
    "Neg", "ReadVariableOp", "Real", "Relu", "Relu6", "Select", "SelectV2", "Sub",
}  # fmt: skip
# For some finite operands, their value or their slope is not finite.
MAY_BE_SINGULAR = frozenset({
    "Acos", "Asin", "Atanh", "Exp", "Log", "Log1p", "LogSoftmax", "Pow", "RealDiv", "Reciprocal",
    "Rsqrt", "Sqrt",
})  # fmt: skip
