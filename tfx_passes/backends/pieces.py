"""The obstacles and the stretches of pipeline that several targets share."""

from tfx_passes.backends.backend import Obstacle
from tfx_passes.ir.regions import CASE_OPS
from tfx_passes.ops.lists import OPTIONAL_OPS, is_list_op
from tfx_passes.ops.tf1 import V1_CONTROL_FLOW, is_v1_array_op

TENSOR_LISTS = Obstacle(
    "tensor lists and optionals do not convert",
    "lower-tensor-lists",
    lambda node: is_list_op(node.op) or node.op in OPTIONAL_OPS,
)
TF1_CONTROL_FLOW = Obstacle(
    "TF1 control flow does not convert",
    "functionalize-control-flow",
    lambda node: node.op in V1_CONTROL_FLOW,
)
TF1_TENSOR_ARRAYS = Obstacle(
    "TF1 tensor arrays and stacks do not convert",
    "convert-tensor-arrays",
    lambda node: is_v1_array_op(node.op),
)
CASES = Obstacle(
    "many-way branches do not convert",
    "case-to-if",
    lambda node: node.op in CASE_OPS,
)

STRUCTURE = (
    "functionalize-control-flow",
    "inline{force=true}",
    "convert-tensor-arrays",
    "convert-reference-variables",
)
SIMPLIFY = ("prune", "infer-shapes", "fold-constants", "cse", "prune")
LOWER_LISTS = ("forward-list-values", "prune", "lower-tensor-lists")
# For a consumer that copies a tensor in order to change it.
LOWER_LISTS_IN_LINEAR_TIME = ("carry-recent-elements", "appends-to-lists", *LOWER_LISTS)
_CUDNN_OPS = "CudnnRNN,CudnnRNNV2,CudnnRNNV3"
# These make lists, so they come early.
UNFUSE_CUDNN = f"lower-ops{{ops={_CUDNN_OPS}}}"
UNFUSE_LSTMS = f"lower-ops{{ops=BlockLSTM,BlockLSTMV2,{_CUDNN_OPS}}}"
# Simplifying shows more constants, which some rules need and some consumers mind.
LOWER_OPS = ("lower-ops", *SIMPLIFY, "lower-ops", "keep-assertions", "lower-ops", "prune")
# A file gets no further folding.
LOWER_OPS_FOR_FILE = ("unflatten-products", *LOWER_OPS, "fold-constants", "lower-ops", "prune")
FILE_ADVICE = "add --quantize=weights"
