"""The ``tflite`` target."""

from tfx_passes.targets.frozen import FREEZE_FOR_CONVERTER, ONLY_FOR_STORED_MODELS, VARIABLES
from tfx_passes.targets.target import (
    CASES,
    LOWER_LISTS,
    SIMPLIFY,
    TENSOR_LISTS,
    TF1_CONTROL_FLOW,
    TF1_TENSOR_ARRAYS,
    Target,
)

TFLITE = Target(
    "tflite",
    "converts with TFLite's builtin ops only; has no variables",
    (
        *FREEZE_FOR_CONVERTER,
        *LOWER_LISTS,
        "case-to-if",
        "lower-ops",
        "sink-constants",
        *SIMPLIFY,
        "prepare-for-tflite",
        "merge-functions",
    ),
    (TF1_CONTROL_FLOW, TF1_TENSOR_ARRAYS, VARIABLES, TENSOR_LISTS, CASES),
    only_for_stored_models=ONLY_FOR_STORED_MODELS,
)
