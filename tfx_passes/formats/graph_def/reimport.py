"""Making an edited GraphDef safe to import into the process that has the original."""

import hashlib

from tensorflow.core.framework.graph_pb2 import GraphDef

from tfx_passes.ir import Module


def prepare_for_import(module: Module, original: GraphDef, edits: str) -> None:
    """``edits`` describes what was done to ``original``; other edits give other names."""
    # TensorFlow knows functions by name, process-wide, and would go on running the old bodies.
    digest = hashlib.sha256(original.SerializeToString(deterministic=True) + edits.encode())
    for function in module.functions():
        if function is not module.graph and function not in module.exported:
            function.name = f"{function.name}_{int(digest.hexdigest()[:10], 16)}"
    # `input_map` replaces only data edges, so one that merely waits would need the old feed.
    for node in module.graph.nodes:
        if node.op == "Placeholder" and not node.controls:
            for user in list(node.control_users):
                user.remove_control(node)
