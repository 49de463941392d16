"""What TFLite's converter turns into builtin ops that LiteRT computes rightly."""

import tensorflow as tf

from tfx_passes.backends.legality.forms import read_table
from tfx_passes.backends.legality.shared_faults import has_bfloat16
from tfx_passes.backends.legality.table import Legality
from tfx_passes.backends.tflite import (
    doubles,  # noqa: F401 - These enter their faults.
    measured,
    near_misses,  # noqa: F401
    rewrites,  # noqa: F401
    values,  # noqa: F401
)
from tfx_passes.backends.tflite.faults import FAULTS
from tfx_passes.ir import Node
from tfx_passes.lowerings.table import is_real

_RANDOM = frozenset({"Multinomial", "RandomStandardNormal", "RandomUniform"})
# Their faults leave the first only in a GELU, and the second only as lists use it.
_RESTRICTED = frozenset({"Erfc", "XlaDynamicUpdateSlice"})
_TAKES_COMPLEX = ("RFFT", "RFFT2D", "Real", "Imag", "ComplexAbs", "Reshape", "Squeeze", "Shape")
_TAKES_MANY_AXES = (
    "Cos",
    "ExpandDims",
    "GatherV2",
    "Reshape",
    "Shape",
    "Sin",
    "Squeeze",
    "Transpose",
)
_NEW_IN_FLOAT16 = (
    "Add", "AddN", "AddV2", "BatchMatMul", "BatchMatMulV2", "ConcatV2", "Cos", "Div", "Einsum",
    "Exp", "Expm1", "Inv", "Max", "Maximum", "Mean", "Mul", "Neg", "Pack", "RealDiv", "Reciprocal",
    "SelectV2", "Sin", "Slice", "Softmax", "Square", "SquaredDifference", "StridedSlice", "Sub",
    "Sum", "Tanh", "Transpose", "Unpack",
)  # fmt: skip
_NEWER = {
    "Softsign": "",
    **dict.fromkeys(_NEW_IN_FLOAT16, "T=float16"),
    **dict.fromkeys(("MatrixBandPart", "OnesLike", "ZerosLike"), "T=int16"),
    **dict.fromkeys(("Pad", "PadV2"), "T=bool"),
}


def _rejects(node: Node) -> str | None:
    if not is_real(node):
        is_joined = any(value.source().node.op == "Complex" for value in node.inputs)
        is_double = any(value.dtype is tf.complex128 for value in (*node.inputs, *node.outputs))
        if is_joined or is_double or node.op not in _TAKES_COMPLEX:
            return "has hardly any ops for complex numbers"
    if node.op not in _TAKES_MANY_AXES and any(
        (v.shape.rank or 0) > 6 for v in (*node.inputs, *node.outputs)
    ):
        return "computes with six axes at most"
    return has_bfloat16(node)


LEGALITY = Legality(
    "TFLite",
    read_table(measured.TABLE),
    FAULTS,
    _RANDOM | _RESTRICTED,
    _rejects,
    _NEWER,
    (tf.bfloat16,),
)
