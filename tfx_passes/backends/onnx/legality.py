"""What tf2onnx turns into ops that onnxruntime computes rightly."""

import tensorflow as tf

from tfx_passes.backends.legality.forms import read_table
from tfx_passes.backends.legality.shared_faults import has_bfloat16
from tfx_passes.backends.legality.table import Legality
from tfx_passes.backends.onnx import (
    measured,
    near_misses,  # noqa: F401 - These enter their faults.
    rewrites,  # noqa: F401
    values,  # noqa: F401
)
from tfx_passes.backends.onnx.draws import DRAWS
from tfx_passes.backends.onnx.faults import FAULTS
from tfx_passes.ir import Node
from tfx_passes.lowerings.table import is_real

_TABLES = frozenset({"HashTableV2", "LookupTableFindV2", "LookupTableSizeV2"})


def _rejects(node: Node) -> str | None:
    return has_bfloat16(node) if is_real(node) else "has no complex numbers"


LEGALITY = Legality(
    "ONNX",
    read_table(measured.TABLE),
    FAULTS,
    _TABLES.union(DRAWS),
    _rejects,
    unfed=(tf.bfloat16, tf.complex64, tf.complex128),
)
