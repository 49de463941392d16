"""Whether running a model could change anything outside it."""

from tfx_passes.errors import RefusedError
from tfx_passes.formats.saved_model.model import SavedModel
from tfx_passes.int8.interpreter import may_reach_outside
from tfx_passes.ir import ancestors
from tfx_passes.ir.module import callees_first
from tfx_passes.passes.cleanup.keep_signatures import serving_nodes


def require_harmless(model: SavedModel) -> None:
    """Loading may run the restore op and any function of the objects, so those count too."""
    module, restore = model.module, model.meta_graph.saver_def.restore_op_name.partition(":")[0]
    running = serving_nodes(module) | ancestors(n for n in module.graph.nodes if n.name == restore)
    top = [node for node in module.graph.nodes if node in running]
    functions = callees_first([*(f for node in top for f in node.callees()), *module.exported])
    for node in (*top, *(node for function in functions for node in function.nodes)):
        if may_reach_outside(node):
            raise RefusedError(
                f"the check runs the model, whose {node.op} node {node.name!r} can have effects "
                "outside it; if you trust the model, add --trust (trust=True), or else --no-check"
            )
