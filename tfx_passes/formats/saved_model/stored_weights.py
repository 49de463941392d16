"""Moving the weights of a large frozen model back into its checkpoint.

TFLite's converter copies a graph many times, and so needs about twenty times the size of its
constants in memory. It reads variables once, and makes constants of them itself.
"""

import functools

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.weights import equal_constants
from tfx_passes.ir import Builder, Function, Module, Node, Value, Variable
from tfx_passes.ir.names import Namer
from tfx_passes.passes.cleanup.captures import Captures

_MOST_BYTES = 2**24  # Of the large constants that stay in a graph.


def store_weights_apart(module: Module) -> list[str]:
    """Return what the user should know of that."""
    total = sum(nodes[0].attrs["value"].stored_bytes for nodes in equal_constants(module, 1))
    if total <= _MOST_BYTES or not module.signatures_only:
        return []
    calls, captures, names = (
        CallGraph(module),
        Captures(),
        Namer(n.name for n in module.graph.nodes),
    )
    calls.unshare_all()
    for nodes in equal_constants(module, 1):
        # The converter looks a variable up by its node's name, so that is a plain one.
        declare = functools.partial(_declare, module, nodes[0], names.claim("frozen_weight"))
        for node in nodes:
            if node.output.dtype is tf.float32 and _is_reachable(node.function, module, calls):
                handle = captures.value_in(node.function, declare, calls.parent, declare)
                node.become("ReadVariableOp", [handle], {"dtype": node.output.dtype})
    return ["the weights are in variables that nothing writes, which the converter freezes"]


def _is_reachable(function: Function, module: Module, calls: CallGraph) -> bool:
    """Whether a handle can be passed down to it from the top-level graph."""
    outermost = [function, *(region.node.function for region in calls.enclosing(function))][-1]
    return outermost is module.graph


def _declare(module: Module, constant: Node, name: str, graph: Function) -> Value:
    dtype, shape = constant.output.spec
    handle = Builder(graph).op("VarHandleOp", dtype=dtype, shape=shape, shared_name=name)
    handle.node.name, handle.handle_data = name, ((dtype, shape),)
    module.variables.append(Variable(name, handle, constant.attrs["value"]))
    return handle
