"""Every import from ``tensorflow.python``, each with the reason that no public API will do."""

from collections.abc import Sequence
from typing import Any

from tensorflow import compat, nest

# A tape has to be told to keep the tensors that only our gradients read.
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import execute as eager_execute
from tensorflow.python.eager.core import _FallbackException as FallbackException

# A call that never ends can be stopped.
from tensorflow.python.eager.cancellation import CancellationManagerContext, CancellationManager

# Forward mode caches a trace of each op's gradient.
from tensorflow.python.eager.forwardprop import _jvp_function_cache

# Constant folding runs one kernel by op name, also while a function is being traced.
from tensorflow.python.eager.context import context as eager_context
from tensorflow.python.eager.context import eager_mode
from tensorflow.python.eager.execute import quick_execute

# Which devices have a kernel for an op, and for which types.
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

# The OpDef of a registered op.
from tensorflow.python.framework.op_def_registry import get as registered_op_def

# The proto that a MetaGraph collection holds, to find the nodes that it names.
from tensorflow.python.framework.ops import get_collection_proto_type

# The Python function behind a `tf.custom_gradient`.
from tensorflow.python.framework.ops import gradient_registry

# TensorFlow builds the gradient of a loop differently for XLA.
from tensorflow.python.ops.control_flow_ops import XLAControlFlowContext
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext

# Gradients of a loaded loop or branch need to be told what its resources hold.
from tensorflow.python.ops.control_flow_util_v2 import get_func_graph
from tensorflow.python.ops.handle_data_util import copy_handle_data

# The rules of `tf.vectorized_map`, two of which fail on the gradient of a loop.
from tensorflow.python.ops.parallel_for import pfor

# The only way from FunctionDefs to callables that keeps While and If differentiable.
from tensorflow.python.saved_model.function_deserialization import load_function_def_library

# A model whose graph changed needs a new fingerprint.pb.
from tensorflow.python.saved_model.pywrap_saved_model.fingerprinting import (
    CreateFingerprintDef as fingerprint_of,
)

__all__ = [
    "CancellationManager",
    "CancellationManagerContext",
    "FallbackException",
    "copy_handle_data",
    "eager_context",
    "eager_execute",
    "eager_mode",
    "fingerprint_of",
    "get_collection_proto_type",
    "get_registered_kernels_for_op",
    "gradient_registry",
    "load_function_def_library",
    "pfor",
    "pywrap_tfe",
    "quick_execute",
    "registered_op_def",
]


def function_graphs(graph: Any) -> dict[str, Any]:
    """The traced graph behind each function in a graph's library, which holds its live tensors."""
    return {name: f.graph for name, f in graph._functions.items() if hasattr(f, "graph")}


def called_graph(op: Any) -> Any:
    """The graph of the function that a call op runs."""
    graph, name = op.graph, op.get_attr("f").name
    while graph._get_function(name) is None:
        graph = graph.outer_graph
    return graph._get_function(name).graph


def attach_region_graphs(op: Any) -> list[Any]:
    """Give a loaded While, If or Case the graphs that a traced one keeps for its gradient."""
    shapes = [tensor.shape for tensor in op.inputs[1:]]
    if op.type.endswith("While"):
        shapes = [tensor.shape for tensor in op.outputs]
        functions = {"_cond_graph": op.get_attr("cond"), "_body_graph": op.get_attr("body")}
    elif op.type.endswith("If"):
        then, otherwise = op.get_attr("then_branch"), op.get_attr("else_branch")
        functions = {"_true_graph": then, "_false_graph": otherwise}
    else:
        functions = {f"_branch_graph_{i}": f for i, f in enumerate(op.get_attr("branches"))}
    for key, function in functions.items():
        setattr(op, key, get_func_graph(op, shapes, function.name))
    return [getattr(op, key) for key in functions]


def is_tracing_for_xla() -> bool:
    return bool(GraphOrParentsInXlaContext(compat.v1.get_default_graph()))


def mark_as_compiled(graph: Any) -> None:
    """Have the gradients of the functions under ``graph`` built in the way that XLA needs."""
    graph._set_control_flow_context(XLAControlFlowContext())


def call_with_captures(function: Any, args: Sequence[Any], captures: Sequence[Any]) -> Any:
    """Call a concrete function on flat arguments, with other tensors for those it captured."""
    return function._call_flat(list(args), list(captures))


def tracing_options(function: Any) -> dict[str, Any]:
    """The arguments of ``tf.function`` that a wrapper needs in order to behave the same."""
    return {"jit_compile": function._jit_compile, "reduce_retracing": function._reduce_retracing}


def swap_gradient_entry(op: str, entry: dict[str, Any] | None) -> dict[str, Any] | None:
    """Replace or remove what is registered for ``op``, and return it; registering twice raises."""
    displaced = gradient_registry._registry.pop(op, None)
    if entry is not None:
        gradient_registry._registry[op] = entry
    return displaced


def forget_forward_mode_traces() -> None:
    _jvp_function_cache.clear()


def marking_ops(graph: Any, attrs: dict[str, Any]) -> Any:
    """A context in which each new op of ``graph`` gets these AttrValues."""
    return graph._attr_scope(attrs)


def set_attr(op: Any, name: str, numbers: list[int]) -> None:
    op._set_attr(name, compat.v1.AttrValue(list=compat.v1.AttrValue.ListValue(i=numbers)))


def tensors_tracked_by(tape: Any, tensors: Sequence[Any]) -> set[Any]:
    """References to those that a tape watches or has recorded. Under another tape, to none."""
    if tape._tape is None:
        return set()
    was_recording = tape._recording
    if was_recording:
        tape._pop_tape()
    is_alone = pywrap_tfe.TFE_Py_TapeSetIsEmpty()
    tape._push_tape()
    found = {
        t.ref() for t in tensors if is_alone and pywrap_tfe.TFE_Py_TapeSetShouldRecordBackprop([t])
    }
    if not was_recording:
        tape._pop_tape()
    return found


def trace_callbacks() -> list[Any]:
    """The functions that TensorFlow calls with each concrete function that it has just traced."""
    from tensorflow.python.eager.polymorphic_function import transform

    return transform.CONCRETE_FUNCTION_CALLBACKS


def function_attrs(concrete: Any) -> dict[str, Any]:
    return concrete._attrs


def replace_body(concrete: Any, graph: Any) -> None:
    """Have a fresh concrete function run ``graph``, which has the same flat inputs and outputs."""
    from tensorflow.python.framework.func_graph import flatten, pack_sequence_as

    old, captures = concrete.graph, graph.function_captures
    inputs = {id(before): after for before, after in zip(old.inputs, graph.inputs, strict=True)}
    traced = old.function_captures
    for is_by_ref, external, internal, types in (
        (False, traced.by_val_external, traced.by_val_internal, traced.by_val_tracetype),
        (True, traced.by_ref_external, traced.by_ref_internal, traced.by_ref_tracetype),
    ):
        for key, value in external.items():
            inner = nest.map_structure(
                lambda t: inputs[id(t)], internal[key], expand_composites=True
            )
            captures.add_or_replace(key, value, inner, types.get(key), is_by_ref)
    captures.control = traced.control
    outputs = iter(graph.outputs)
    flat = [None if item is None else next(outputs) for item in flatten(old.structured_outputs)]
    graph.structured_outputs = pack_sequence_as(old.structured_outputs, flat)
    graph.variables = old.variables
    graph._output_names = None
    for name in (
        "name", "structured_input_signature", "collective_manager_ids_used", "_watched_variables",
        "_weak_outer_graph", "_saveable", "_saving_errors", "_collections",
    ):  # fmt: skip
        if hasattr(old, name):
            setattr(graph, name, getattr(old, name))
    fresh = type(concrete).from_func_graph(
        graph, concrete.function_type, concrete._attrs, shared_func_graph=False
    )
    fresh._arg_keywords = concrete._arg_keywords
    fresh._num_positional_args = concrete._num_positional_args
    concrete.__dict__.update(fresh.__dict__)
