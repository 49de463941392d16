"""Every import from ``tensorflow.python``, each with the reason that no public API will do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

# Constant folding runs one kernel by op name, also while a function is being traced.
from tensorflow.python.eager.context import context as eager_context
from tensorflow.python.eager.context import eager_mode
from tensorflow.python.eager.execute import quick_execute

# The OpDef of a registered op.
from tensorflow.python.framework.op_def_registry import get as registered_op_def

# The proto that a MetaGraph collection holds, to find the nodes that it names.
from tensorflow.python.framework.ops import get_collection_proto_type

# The Python function behind a `tf.custom_gradient`.
from tensorflow.python.framework.ops import gradient_registry

# The only way from FunctionDefs to callables that keeps While and If differentiable.
from tensorflow.python.saved_model.function_deserialization import load_function_def_library

# A model whose graph changed needs a new fingerprint.pb.
from tensorflow.python.saved_model.pywrap_saved_model.fingerprinting import (
    CreateFingerprintDef as fingerprint_of,
)

__all__ = [
    "eager_context",
    "eager_mode",
    "fingerprint_of",
    "get_collection_proto_type",
    "gradient_registry",
    "load_function_def_library",
    "quick_execute",
    "registered_op_def",
]


def function_graphs(graph: Any) -> dict[str, Any]:
    """The traced graph behind each function in a graph's library, which holds its live tensors."""
    return {name: f.graph for name, f in graph._functions.items() if hasattr(f, "graph")}


def call_with_captures(function: Any, args: Sequence[Any], captures: Sequence[Any]) -> Any:
    """Call a concrete function on flat arguments, with other tensors for those it captured."""
    return function._call_flat(list(args), list(captures))


def tracing_options(function: Any) -> dict[str, Any]:
    """The arguments of ``tf.function`` that a wrapper needs in order to behave the same."""
    return {"jit_compile": function._jit_compile, "reduce_retracing": function._reduce_retracing}
