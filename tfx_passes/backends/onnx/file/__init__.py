"""What ``convert`` does for an ``.onnx`` file."""

from tfx_passes.backends.backend import Backend
from tfx_passes.backends.onnx import ONNX
from tfx_passes.backends.onnx.file.legality import LEGALITY
from tfx_passes.backends.onnx.file.serialize import OPSET, write_onnx
from tfx_passes.backends.onnx.runtime import ONNXRUNTIME_ON_FILE
from tfx_passes.backends.pieces import FILE_ADVICE, LOWER_LISTS_IN_LINEAR_TIME, LOWER_OPS_FOR_FILE
from tfx_passes.backends.tensorflow.frozen import FREEZE_FOR_CONVERTER
from tfx_passes.ops.int8 import LAYER_OPS
from tfx_passes.rewriting.context import Needs

ONNX_FILE = Backend(
    "onnx",
    f"is an ONNX model of opset {OPSET}, with one signature",
    (
        *FREEZE_FOR_CONVERTER,
        "nchw-to-nhwc",
        "fuse-cells-for-onnx",
        *LOWER_LISTS_IN_LINEAR_TIME,
        "case-to-if",
        "separate-draws",
        "sink-constants",
        *LOWER_OPS_FOR_FILE,
    ),
    ONNXRUNTIME_ON_FILE,
    ONNX.obstacles,
    LEGALITY,
    Needs(
        collects_by="scan_outputs",
        takes_graph_as_is=True,
        float_weights_advice=FILE_ADVICE,
        int8_ops=LAYER_OPS - {"Conv2DBackpropInput"},
        int8_products_give_floats=True,
    ),
    required=("separate-draws", "keep-assertions"),
    write=write_onnx,
    has_one_signature=True,
    only_for_floats=("fuse-cells-for-onnx",),
)
