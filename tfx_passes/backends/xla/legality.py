"""What XLA compiles for the CPU, and computes as TensorFlow's own kernels do."""

from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from tfx_passes.backends.legality.forms import read_table
from tfx_passes.backends.legality.table import Legality
from tfx_passes.backends.xla import measured
from tfx_passes.backends.xla.faults import FAULTS

_RANDOM = frozenset({
    "Multinomial", "ParameterizedTruncatedNormal", "RandomShuffle", "RandomStandardNormal",
    "RandomUniform", "RandomUniformInt", "TruncatedNormal",
})  # fmt: skip
# TensorFlow has no other kernel for these than XLA's, so there is nothing to differ from.
_OWN = frozenset(name for name in dir(gen_xla_ops) if name.startswith("Xla")) | {
    f"Segment{kind}V2" for kind in ("Sum", "Prod", "Max", "Min")
}
_NEWER = {
    **dict.fromkeys(("BesselI0", "BesselI1", "EuclideanNorm", "UnravelIndex"), ""),
    **dict.fromkeys(("LogMatrixDeterminant", "MatrixDeterminant"), ""),
    **dict.fromkeys(("LRN", "Range"), "T=float16"),
}

LEGALITY = Legality("XLA", read_table(measured.TABLE), FAULTS, _RANDOM | _OWN, newer=_NEWER)
