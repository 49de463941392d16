"""Whether running a model could change anything outside it."""

import tensorflow as tf

from tfx_passes.errors import RefusedError
from tfx_passes.formats.saved_model.model import SavedModel
from tfx_passes.ir import Node, ancestors, region_of
from tfx_passes.ir.module import callees_first
from tfx_passes.ir.op_defs import op_def
from tfx_passes.lowerings.table import all_lowerings
from tfx_passes.ops.state import UNDECLARED_EFFECTS, only_logs, stays_inside
from tfx_passes.passes.cleanup.keep_signatures import serving_nodes


def require_harmless(model: SavedModel) -> None:
    """Loading may run the restore op and any function of the objects, so those count too."""
    module, restore = model.module, model.meta_graph.saver_def.restore_op_name.partition(":")[0]
    running = serving_nodes(module) | ancestors(n for n in module.graph.nodes if n.name == restore)
    top = [node for node in module.graph.nodes if node in running]
    functions = callees_first([*(f for node in top for f in node.callees()), *module.exported])
    for node in (*top, *(node for function in functions for node in function.nodes)):
        if _may_reach_outside(node):
            raise RefusedError(
                f"the check runs the model, whose {node.op} node {node.name!r} can have effects "
                "outside it; if you trust the model, add --trust (trust=True), or else --no-check"
            )


def _may_reach_outside(node: Node) -> bool:
    definition = op_def(node.op)
    if region_of(node) or stays_inside(node.op) or only_logs(node.op, node.attrs):
        return False
    # A custom op may do anything, whether or not it says so.
    is_known = hasattr(tf.raw_ops, node.op) or node.op in all_lowerings()
    return not (definition and is_known) or definition.is_stateful or node.op in UNDECLARED_EFFECTS
