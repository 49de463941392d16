"""Telling a loaded function what its resources hold, as a traced one knows.

TensorFlow's loader says so for a function's parameters only, and it forgets even that inside
loops. Gradients need it wherever they make zeros for a variable: for a branch that does not read
it, and under nested or persistent tapes.
"""

from typing import Any

import tensorflow as tf

from tfx_passes._tf_private import attach_region_graphs, called_graph, copy_handle_data
from tfx_passes.ir.regions import BRANCH_OPS, CALL_OPS, LOOP_OPS
from tfx_passes.ops import traits


def restore_handle_data(graph: Any) -> None:
    """Carry it from the parameters of ``graph`` to each handle. Callees must be done already."""
    for op in graph.get_operations():
        if not any(tensor.dtype == tf.resource for tensor in op.inputs):
            continue
        if op.type in (*LOOP_OPS, *BRANCH_OPS):
            operands = op.inputs[op.type in BRANCH_OPS :]
            for inner in attach_region_graphs(op):
                _copy(operands, inner.inputs)
                restore_handle_data(inner)
            _copy(operands if op.type in LOOP_OPS else inner.outputs, op.outputs)
        elif op.type in CALL_OPS:
            _copy(called_graph(op).outputs, op.outputs)
        elif op.type in traits.IDENTITIES:
            _copy(op.inputs, op.outputs)


def _copy(sources: Any, targets: Any) -> None:
    for source, target in zip(sources, targets, strict=False):
        if target.dtype == tf.resource:
            copy_handle_data(source, target)
