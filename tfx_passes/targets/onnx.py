"""The ``onnx`` target."""

import dataclasses

from tfx_passes.targets.frozen import REMOVE_VARIABLES, VARIABLES
from tfx_passes.targets.target import (
    CASES,
    LOWER_LISTS,
    SIMPLIFY,
    STRUCTURE,
    TENSOR_LISTS,
    TF1_CONTROL_FLOW,
    TF1_TENSOR_ARRAYS,
    Target,
)

# On the list ops that `lower-tensor-lists` makes for tf2onnx to turn into a Loop's scan output.
SCAN_OUTPUT_MARK = "_tfx_scan_output"

_OTHER_LISTS = dataclasses.replace(
    TENSOR_LISTS,
    matches=lambda node: TENSOR_LISTS.matches(node) and SCAN_OUTPUT_MARK not in node.attrs,
)

ONNX = Target(
    "onnx",
    "converts with tf2onnx and runs in onnxruntime; has no variables",
    (
        "keep-signatures",
        *STRUCTURE,
        *REMOVE_VARIABLES,
        *SIMPLIFY,
        *LOWER_LISTS,
        "case-to-if",
        "lower-ops",
        *SIMPLIFY,
        "prepare-for-onnx",
    ),
    (TF1_CONTROL_FLOW, TF1_TENSOR_ARRAYS, VARIABLES, _OTHER_LISTS, CASES),
    only_for_stored_models=("keep-signatures", *REMOVE_VARIABLES),
    required=("prepare-for-onnx",),
)
