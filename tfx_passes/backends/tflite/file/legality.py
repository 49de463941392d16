"""What our writer turns into builtins that LiteRT computes rightly."""

import dataclasses

import tensorflow as tf

from tfx_passes.backends.legality.forms import read_table
from tfx_passes.backends.legality.shared_faults import extreme_by_select, may_repeat_indices
from tfx_passes.backends.tflite.faults import FILE_FAULTS
from tfx_passes.backends.tflite.file import (
    arithmetic,  # noqa: F401 - These enter the emitters.
    integers,  # noqa: F401
    measured,
    products,  # noqa: F401
    regions,  # noqa: F401
)
from tfx_passes.backends.tflite.file.emitters import EMITTERS
from tfx_passes.backends.tflite.legality import LEGALITY as CONVERTER_LEGALITY
from tfx_passes.backends.writing.layers import is_outside_gelu
from tfx_passes.ir import Node
from tfx_passes.lowerings.segments import as_rows
from tfx_passes.lowerings.tensors import column, is_float, sizes
from tfx_passes.ops.grids import ROUNDING
from tfx_passes.ops.traits import RESHAPES, SHAPE_QUERIES


def _gains_axes_from_a_bound(node: Node) -> bool:
    return is_float(node) and any(
        not value.constant() and value.shape.rank != node.output.shape.rank for value in node.inputs
    )


def _has_distinct_indices(node: Node) -> bool:
    return node.attrs.get("bad_indices_policy") != b"IGNORE" and not may_repeat_indices(node)


@FILE_FAULTS.avoids("TensorScatterUpdate", "lacks this op", _has_distinct_indices)
def overwrite_distinct(x: tf.Tensor, indices: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
    """Unlike the general lowering, it keeps sizes static, without which XNNPACK leaves a loop."""
    rows, positions, count = as_rows(sizes(x), indices, updates, b"")
    own = tf.range(count)
    steps = count + tf.range(tf.size(positions)) - positions
    sources = own + tf.scatter_nd(column(positions), steps, [count])
    both = tf.concat([tf.reshape(x, [count, sizes(rows)[1]]), rows], 0)
    return tf.reshape(tf.gather(both, sources), sizes(x))


FILE_FAULTS.add("Maximum Minimum", "passes over NaN", _gains_axes_from_a_bound, extreme_by_select)
# Only XNNPACK has kernels for float16, and it does not take every node.
FILE_FAULTS.distrusts(
    " ".join(EMITTERS.by_op.keys() - {"Bitcast", *RESHAPES, *SHAPE_QUERIES}), "T=float16"
)
FILE_FAULTS.add("Erf Erfc", "has this op only as part of a GELU", is_outside_gelu)
FILE_FAULTS.add("StridedSlice", "misplaces a new axis", lambda node: node.attrs["new_axis_mask"])
FILE_FAULTS.distrusts("ConcatV2 GatherV2", "fed=axis")
FILE_FAULTS.distrusts("Conv2DBackpropInput", "dilations=many padding=EXPLICIT")
FILE_FAULTS.distrusts("MaxPool", "padding=EXPLICIT")
FILE_FAULTS.distrusts(
    "AvgPool BiasAdd Conv2D Conv2DBackpropInput DepthToSpace DepthwiseConv2dNative MaxPool "
    "SpaceToDepth",
    "data_format=NCHW data_format=NCHW_VECT_C",
)

LEGALITY = dataclasses.replace(
    CONVERTER_LEGALITY,
    shown=read_table(measured.TABLE),
    faults=FILE_FAULTS,
    tested_apart=CONVERTER_LEGALITY.tested_apart | {"Erf"},
    newer={},
    in_int8=frozenset({ROUNDING, "ResizeBilinear"}),
)
