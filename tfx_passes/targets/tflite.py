"""The ``tflite`` target."""

from tfx_passes.targets.frozen import VARIABLES
from tfx_passes.targets.target import Target

TFLITE = Target(
    "tflite",
    "converts with TFLite's builtin ops only",
    (
        "keep-signatures",
        "inline{force=true}",
        "freeze",
        "sink-constants",
        "prune",
        "infer-shapes",
        "fold-constants",
        "cse",
        "prune",
    ),
    (VARIABLES,),
)
