"""The ``onnx`` target."""

import dataclasses

import tensorflow as tf

from tfx_passes.backends.backend import Backend
from tfx_passes.backends.onnx.legality import LEGALITY
from tfx_passes.backends.onnx.runtime import ONNXRUNTIME
from tfx_passes.backends.pieces import (
    CASES,
    LOWER_LISTS_IN_LINEAR_TIME,
    LOWER_OPS,
    TENSOR_LISTS,
    TF1_CONTROL_FLOW,
    TF1_TENSOR_ARRAYS,
)
from tfx_passes.backends.tensorflow.frozen import (
    FREEZE_FOR_CONVERTER,
    ONLY_FOR_STORED_MODELS,
    VARIABLES,
)
from tfx_passes.ops.lists import NATIVE_LIST_MARK
from tfx_passes.rewriting.context import Needs

_OTHER_LISTS = dataclasses.replace(
    TENSOR_LISTS,
    matches=lambda node: TENSOR_LISTS.matches(node) and NATIVE_LIST_MARK not in node.attrs,
)

ONNX = Backend(
    "onnx",
    "converts with tf2onnx and runs in onnxruntime; has no variables",
    (
        *FREEZE_FOR_CONVERTER,
        "expose-lstm-to-onnx",
        *LOWER_LISTS_IN_LINEAR_TIME,
        "case-to-if",
        "separate-draws",
        *LOWER_OPS,
        "hoist-shared-weights",
        "lower-ops",
        "prepare-for-onnx",
    ),
    ONNXRUNTIME,
    (TF1_CONTROL_FLOW, TF1_TENSOR_ARRAYS, VARIABLES, _OTHER_LISTS, CASES),
    LEGALITY,
    Needs(
        collects_by="scan_outputs",
        keeps_table=lambda table: table.attrs["key_dtype"] is tf.string,
        float_weights_advice="use convert --quantize=weights",
    ),
    folds=True,
    only_for_stored_models=ONLY_FOR_STORED_MODELS,
    required=(
        "separate-draws",
        "keep-assertions",
        "prepare-for-onnx",
    ),
)
