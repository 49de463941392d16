"""The ``tflite`` target."""

from tfx_passes.backends.backend import Backend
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
from tfx_passes.backends.tflite.legality import LEGALITY
from tfx_passes.backends.tflite.runtime import LITERT
from tfx_passes.rewriting.context import Needs

TFLITE = Backend(
    "tflite",
    "converts with TFLite's builtin ops only; has no variable that changes",
    (
        *FREEZE_FOR_CONVERTER,
        "nchw-to-nhwc",
        *LOWER_LISTS_IN_LINEAR_TIME,
        "case-to-if",
        "sink-constants",
        *LOWER_OPS,
        "pin-transposes",
        "prepare-for-tflite",
        "hide-infinities",
        "lower-ops",
        "hide-infinities",
        "prune",
        "merge-functions",
    ),
    LITERT,
    (TF1_CONTROL_FLOW, TF1_TENSOR_ARRAYS, VARIABLES, TENSOR_LISTS, CASES),
    LEGALITY,
    Needs(
        scatters_well=False,
        float_weights_advice="use convert --quantize=weights",
    ),
    folds=True,
    prefers_variables=True,
    only_for_stored_models=ONLY_FOR_STORED_MODELS,
    required=(
        "keep-assertions",
        "hide-infinities",
    ),
)
