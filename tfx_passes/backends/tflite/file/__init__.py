"""What ``convert`` does for a ``.tflite`` file."""

from tfx_passes.backends.backend import Backend
from tfx_passes.backends.pieces import FILE_ADVICE, LOWER_LISTS_IN_LINEAR_TIME, LOWER_OPS_FOR_FILE
from tfx_passes.backends.tensorflow.frozen import FREEZE_FOR_CONVERTER
from tfx_passes.backends.tflite import TFLITE
from tfx_passes.backends.tflite.file.legality import LEGALITY
from tfx_passes.backends.tflite.file.serialize import write_tflite
from tfx_passes.backends.tflite.runtime import LITERT_ON_FILE
from tfx_passes.ops.int8 import LAYER_OPS
from tfx_passes.rewriting.context import Needs

TFLITE_FILE = Backend(
    "tflite",
    "is a flatbuffer of builtin ops, with every signature",
    (
        *FREEZE_FOR_CONVERTER,
        "nchw-to-nhwc",
        "fold-batch-norms",
        "block-cells-for-litert",
        *LOWER_LISTS_IN_LINEAR_TIME,
        "case-to-if",
        "sink-constants",
        *LOWER_OPS_FOR_FILE,
    ),
    LITERT_ON_FILE,
    TFLITE.obstacles,
    LEGALITY,
    Needs(
        scatters_well=False,
        takes_graph_as_is=True,
        float_weights_advice=FILE_ADVICE,
        int8_ops=LAYER_OPS,
        int8_multiplies_activations=False,
    ),
    required=("keep-assertions",),
    write=write_tflite,
    only_for_floats=("block-cells-for-litert",),
)
