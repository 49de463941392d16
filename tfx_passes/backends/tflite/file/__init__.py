"""What ``convert`` does for a ``.tflite`` file."""

from tfx_passes.backends.backend import Backend
from tfx_passes.backends.pieces import LOWER_LISTS, LOWER_OPS_FOR_FILE
from tfx_passes.backends.tensorflow.frozen import FREEZE_FOR_CONVERTER
from tfx_passes.backends.tflite import TFLITE
from tfx_passes.backends.tflite.file.legality import LEGALITY
from tfx_passes.backends.tflite.file.serialize import write_tflite
from tfx_passes.backends.tflite.runtime import LITERT_ON_FILE
from tfx_passes.rewriting.context import Needs

TFLITE_FILE = Backend(
    "tflite",
    "is a flatbuffer of builtin ops, with every signature",
    (
        *FREEZE_FOR_CONVERTER,
        "nchw-to-nhwc",
        "fold-batch-norms",
        *LOWER_LISTS,
        "case-to-if",
        "sink-constants",
        *LOWER_OPS_FOR_FILE,
    ),
    LITERT_ON_FILE,
    TFLITE.obstacles,
    LEGALITY,
    Needs(scatters_well=False, takes_graph_as_is=True),
    required=("keep-assertions",),
    write=write_tflite,
)
