"""Families of ops, by what they compute."""

import math
import re

# Marks a scatter that never gets the same position twice.
DISTINCT_MARK = "_tfx_distinct"
# Marks an op on constants that nothing is going to compute ahead.
UNFOLDED_MARK = "_tfx_unfolded"
# TensorFlow's own, which names the gradient that replaces the op's.
GRADIENT_MARK = "_gradient_op_type"

# Pure, but people put them in control dependencies for the errors that they raise.
CHECKS = frozenset({"EnsureShape"})

# Their values come from the caller.
FEEDS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})

# Converters read the ranges from these, even where every operand is constant.
QUANTIZATION_MARKS = re.compile(r"FakeQuant\w+|Dequantize|Quantize\w*|UniformDequantize")
FAKE_QUANTIZERS = re.compile(
    r"FakeQuantWithMinMax(Args|Vars|VarsPerChannel)|QuantizeAndDequantize(V\d)?"
)


# Each result entry depends only on the operands' entries at the same place. Ops of one operand
# keep its shape; the others broadcast.
UNARY_ELEMENTWISE = frozenset({
    "Abs", "Acos", "Acosh", "Angle", "Asin", "Asinh", "Atan", "Atanh", "BesselI0", "BesselI0e",
    "BesselI1", "BesselI1e", "BesselJ0", "BesselJ1", "BesselK0", "BesselK0e", "BesselK1",
    "BesselK1e", "BesselY0", "BesselY1", "Cast", "Ceil", "ComplexAbs", "Conj", "Cos", "Cosh",
    "Dawsn", "Digamma", "Elu", "Erf", "Erfc", "Erfinv", "Exp", "Expint", "Expm1", "Floor",
    "FresnelCos", "FresnelSin", "Identity", "Imag", "Inv", "Invert", "IsFinite", "IsInf", "IsNan",
    "LeakyRelu", "Lgamma", "Log", "Log1p", "LogicalNot", "Ndtri", "Neg", "OnesLike", "Real",
    "Reciprocal", "Relu", "Relu6", "Rint", "Round", "Rsqrt", "Selu", "Sigmoid", "Sign", "Sin",
    "Sinh", "Softplus", "Softsign", "Spence", "Sqrt", "Square", "StopGradient", "Tan", "Tanh",
    "ZerosLike",
})  # fmt: skip
BROADCASTING = frozenset({
    "Add", "AddV2", "Atan2", "Betainc", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Complex", "Div",
    "DivNoNan", "Equal", "FloorDiv", "FloorMod", "Greater", "GreaterEqual", "Igamma", "Igammac",
    "LeftShift", "Less", "LessEqual", "LogicalAnd", "LogicalOr", "Maximum", "Minimum", "Mod", "Mul",
    "MulNoNan", "NextAfter", "NotEqual", "Polygamma", "Pow", "RealDiv", "RightShift", "SelectV2",
    "SquaredDifference", "Sub", "TruncateDiv", "TruncateMod", "Xdivy", "Xlog1py", "Xlogy", "Zeta",
})  # fmt: skip
# Elementwise too, on operands of one shape.
SAME_SHAPE_ELEMENTWISE = frozenset({
    "AddN", "EluGrad", "LeakyReluGrad", "ReciprocalGrad", "Relu6Grad", "ReluGrad", "RsqrtGrad",
    "SeluGrad", "SigmoidGrad", "SoftplusGrad", "SoftsignGrad", "SqrtGrad", "TanhGrad",
})  # fmt: skip
# On the IdentityN of a traced custom gradient: the operands whose gradient is elementwise or None.
ELEMENTWISE_GRADIENTS = "_tfx_elementwise_gradients"
# Operands: the tensor and the axes. Attribute: `keep_dims`.
REDUCTIONS = frozenset({"All", "Any", "EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum"})


IDENTITIES = frozenset({"Identity", "IdentityN"})
# They compute nothing.
PLUMBING = IDENTITIES | {"Const", "NoOp", "StopGradient"}
REPLICA_MARKS = frozenset({"TPUReplicatedInput", "TPUReplicatedOutput"})
NUMERIC_CHECKS = frozenset({"CheckNumerics", "CheckNumericsV2"})
ASSERTIONS = NUMERIC_CHECKS | {"Assert"}
# Their result is their operand, unchanged.
COPIES = NUMERIC_CHECKS | {"EnsureShape", "Identity", "PreventGradient", "Snapshot", "StopGradient"}
RESHAPES = frozenset({"ExpandDims", "Reshape", "Squeeze"})
PADS = frozenset({"MirrorPad", "Pad", "PadV2"})
SLICES = frozenset({"Slice", "StridedSlice"})
UNSORTED_SEGMENTS = frozenset(f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Max", "Min"))
SPLITS = frozenset({"Split", "SplitV"})
GATHERS = frozenset({"Gather", "GatherNd", "GatherV2", "ResourceGather", "ResourceGatherNd"})
# They look at the shape of their operand, and not at its values.
SHAPE_QUERIES = frozenset({"Rank", "Shape", "ShapeN", "Size"})
FILLED_LIKE = frozenset({"OnesLike", "ZerosLike"})

ADDS = frozenset({"Add", "AddV2"})
SUMS = ADDS | {"AddN", "BiasAdd"}
DIVISIONS = frozenset(
    {"Div", "FloorDiv", "FloorMod", "Mod", "RealDiv", "TruncateDiv", "TruncateMod"}
)
ROUNDINGS = frozenset({"Ceil", "Floor", "FloorDiv", "Rint", "Round"})
CLIPS = frozenset({"ClipByValue", "Maximum", "Minimum", "Relu"})
COMMUTATIVE = ADDS | {"AddN", "Equal", "Maximum", "Minimum", "Mul", "NotEqual"}
# The second operand with which the op gives back its first.
NEUTRAL_OPERAND = {"Add": 0, "AddV2": 0, "BiasAdd": 0, "Sub": 0, "Mul": 1, "RealDiv": 1, "Div": 1}
ARG_REDUCTIONS = frozenset({"ArgMax", "ArgMin"})
# The least and the greatest result, whatever the operands are.
RESULT_RANGES = {
    **dict.fromkeys(ARG_REDUCTIONS | {"Rank", "Shape", "Size", "Where"}, (0, 2**31 - 1)),
    **dict.fromkeys(("Exp", "Relu", "Softplus", "Sqrt", "Square"), (0, math.inf)),
    **dict.fromkeys(("Cos", "Sin", "Tanh"), (-1, 1)),
    **dict.fromkeys(("Sigmoid", "Softmax"), (0, 1)),
    "SquaredDifference": (0, math.inf), "Relu6": (0, 6), "OnesLike": (1, 1), "ZerosLike": (0, 0),
}  # fmt: skip
SCANS = frozenset({"Cumprod", "Cumsum", "CumulativeLogsumexp"})

# Each with the attributes that transpose its two operands.
MATRIX_PRODUCTS = {
    "MatMul": ("transpose_a", "transpose_b"),
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), ("adj_x", "adj_y")),
}
DENSE_CONVOLUTIONS = frozenset({"Conv2D", "Conv3D"})
CONVOLUTIONS = DENSE_CONVOLUTIONS | {"DepthwiseConv2dNative"}
TRANSPOSED_CONVOLUTIONS = frozenset({"Conv2DBackpropInput", "Conv3DBackpropInputV2"})
POOLS = frozenset({"AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D"})
RESIZES = frozenset({"ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor"})
BATCH_NORMS = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
DEPTH_SHUFFLES = frozenset({"DepthToSpace", "SpaceToDepth"})
# One result, each image of which follows from one image of the first operand.
ON_EACH_IMAGE = CONVOLUTIONS | POOLS | RESIZES | DEPTH_SHUFFLES | {
    "Dilation2D", "ExtractImagePatches", "LRN", "ResizeArea",
}  # fmt: skip
BATCH_SHUFFLES = frozenset({"BatchToSpaceND", "SpaceToBatchND"})
# Each entry of their result is one of their first operand.
PICKS_FROM_FIRST = frozenset({
    "BroadcastTo", "EnsureShape", "ExpandDims", "GatherNd", "GatherV2", "Max", "Min", "Reshape",
    "ReverseV2", "Slice", "Squeeze", "StopGradient", "StridedSlice", "Tile", "Transpose", "Unpack",
})  # fmt: skip
# For these the type is a format: of bytes, of a file, or of what Python is handed.
TYPE_IS_A_FORMAT = frozenset({
    "Bitcast", "DecodeRaw", "DecodePaddedRaw", "ParseTensor", "SerializeTensor", "Fingerprint",
    "ImmutableConst", "NextAfter", "PyFunc", "PyFuncStateless", "EagerPyFunc", "XlaCallModule",
})  # fmt: skip
DEQUANTIZERS = ("Dequantize", "UniformDequantize")
# Elementwise, but only for operands that are scalars or have the result's shape.
NOT_BROADCASTING = SAME_SHAPE_ELEMENTWISE | {"Betainc", "ClipByValue"}


def is_elementwise(op: str) -> bool:
    return op in UNARY_ELEMENTWISE or op in BROADCASTING or op in SAME_SHAPE_ELEMENTWISE


# On a call that does what a file's recurrent op does. It takes the input, and then the weights of
# the input and of the state.
FUSED_CELL = "_tfx_fused_cell"
