"""The ops that have int8 kernels."""

from tfx_passes.ops import traits
from tfx_passes.ops.grids import Grid

PRODUCTS = frozenset(
    {*traits.MATRIX_PRODUCTS, "Conv2D", "Conv2DBackpropInput", "DepthwiseConv2dNative"}
)
# The result of these is on the grid of their first operand.
SAME_GRID_OPS = traits.RESHAPES | traits.SLICES | traits.DEPTH_SHUFFLES | traits.BATCH_SHUFFLES | {
    "AvgPool", "MaxPool", "Pad", "Relu", "Relu6", "ResizeBilinear", "ResizeNearestNeighbor",
    "Transpose",
}  # fmt: skip
# LiteRT's kernels insist on these.
FIXED_GRIDS = {
    "Sigmoid": Grid(1 / 256, -128),
    "Softmax": Grid(1 / 256, -128),
    "Tanh": Grid(1 / 128, 0),
}
BINARY_OPS = traits.ADDS | {"Mul", "Sub"}
LAYER_OPS = PRODUCTS | SAME_GRID_OPS | BINARY_OPS | {*FIXED_GRIDS, "ConcatV2", "LeakyRelu", "Mean"}
