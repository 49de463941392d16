"""What our writer turns into ops that onnxruntime computes rightly."""

import dataclasses

from tfx_passes.backends.legality.forms import read_table
from tfx_passes.backends.onnx.draws import DRAWS
from tfx_passes.backends.onnx.faults import FILE_FAULTS, is_not_full_size, transpose_whole_then_cut
from tfx_passes.backends.onnx.file import (
    arithmetic,  # noqa: F401 - These enter the emitters.
    images,  # noqa: F401
    integers,  # noqa: F401
    measured,
    movement,  # noqa: F401
    regions,  # noqa: F401
)
from tfx_passes.backends.onnx.legality import LEGALITY as CONVERTER_LEGALITY
from tfx_passes.backends.writing.layers import is_outside_gelu
from tfx_passes.ir import Node
from tfx_passes.ops import traits


def _lacks_a_rank(node: Node) -> bool:
    return any(value.shape.rank is None for value in node.inputs)


FILE_FAULTS.add("Erfc", "has this op only as part of a GELU", is_outside_gelu)
FILE_FAULTS.add("StridedSlice", "adds no axes in a slice", lambda node: node.attrs["new_axis_mask"])
FILE_FAULTS.add(
    "Conv2DBackpropInput Conv3DBackpropInputV2",
    "gives all that the windows touch",
    lambda node: node.attrs["padding"] != b"VALID" or is_not_full_size(node),
    transpose_whole_then_cut,
)
FILE_FAULTS.add("FloorDiv", "rounds towards zero", lambda node: not node.output.dtype.is_unsigned)
FILE_FAULTS.add(
    "Select UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum",
    "needs the ranks of the operands; give them with set-input-shapes",
    _lacks_a_rank,
)
FILE_FAULTS.distrusts("TruncateDiv", "T=float16 T=float32 T=float64")
FILE_FAULTS.distrusts("Equal NotEqual", "incompatible_shape_error=false")
FILE_FAULTS.distrusts(
    " ".join(traits.CONVOLUTIONS | traits.POOLS | traits.DEPTH_SHUFFLES),
    "data_format=NCHW data_format=NCDHW data_format=NCHW_VECT_C",
)
# These operands become attributes.
FILE_FAULTS.distrusts(
    "ArgMax ArgMin ConcatV2 GatherV2 ReverseV2 Split StridedSlice Transpose",
    "fed=axis fed=dimension fed=perm fed=split_dim fed=strides",
)

LEGALITY = dataclasses.replace(
    CONVERTER_LEGALITY,
    shown=read_table(measured.TABLE),
    faults=FILE_FAULTS,
    tested_apart=frozenset({*DRAWS, "Erfc"}),
)
