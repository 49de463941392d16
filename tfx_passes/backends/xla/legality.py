"""What XLA compiles for the CPU, and computes as TensorFlow's own kernels do."""

from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from tfx_passes.backends.legality.forms import read_table
from tfx_passes.backends.legality.table import IS_OLDER, Legality
from tfx_passes.backends.xla import measured
from tfx_passes.backends.xla.faults import FAULTS
from tfx_passes.ir import Node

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


def _may_repeat_another_draw(node: Node) -> bool:
    return IS_OLDER and sum(other.op in _RANDOM for other in node.function.nodes) > 1


FAULTS.add(
    " ".join(_RANDOM),
    "before TensorFlow 2.22 can give two random ops the same numbers; use tf.random.stateless_*",
    _may_repeat_another_draw,
)
LEGALITY = Legality("XLA", read_table(measured.TABLE), FAULTS, _RANDOM | _OWN, newer=_NEWER)
