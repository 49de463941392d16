"""Bringing a module to the form in which its interface can be edited."""

from collections.abc import Iterable

import tensorflow as tf

from controlflow.v1.arrays import ConvertTensorArrays
from controlflow.v1.functionalize import FunctionalizeControlFlow
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Call, Module, Signature, Value, clone_function, region_of
from tfx_passes.ops.tf1 import V1_CONTROL_FLOW
from tfx_passes.ops.traits import FEEDS
from tfx_passes.passes.cleanup.keep_signatures import (
    drop_unserved,
    reduce_to_signatures,
    why_not_reducible,
)
from tfx_passes.rewriting.context import Context


def convert_v1_control_flow(module: Module, context: Context) -> str | None:
    """Turn TF1's loops and conds into While and If; return why not, if that fails."""
    nodes = (node for function in module.editable_functions() for node in function.nodes)
    if not any(node.op in V1_CONTROL_FLOW for node in nodes):
        return None
    report = FunctionalizeControlFlow().run_as_step(context)
    if report.changed:
        ConvertTensorArrays().run_as_step(context)
        context.changed("TF1 graphs given While and If")
    return (
        f"TF1 control flow cannot be converted at {report.declined[0]}" if report.declined else None
    )


def can_edit_interface(module: Module, context: Context) -> bool:
    """Decline a traced function, and refuse a model that has no interface."""
    if module.is_live:
        reason = "a traced function's interface is its Python code; edit that, or a SavedModel"
        context.declined(module.graph.exit, reason)
    elif not module.signatures:
        raise RefusedError(f"{context.report.name}: {why_not_reducible(module)}")
    for value in (v for signature in module.signatures.values() for v in signature.inputs.values()):
        if value.node.op in FEEDS and value.shape.rank is None:  # Saved without its shapes.
            value.shape = value.node.attrs["shape"]
    return not module.is_live


def drop_objects(module: Module, context: Context) -> None:
    """Leave the top-level graph, without its saver, as the only description of the model."""
    if reason := why_not_reducible(module):
        raise RefusedError(
            f"{context.report.name}: the model has to be reduced to its signatures, but {reason}"
        )
    if module.is_bare_graph:
        drop_unserved(module)
    else:
        reduce_to_signatures(module, context)


def entry_call(module: Module, signature: Signature) -> Call | None:
    """The call that a TF2 signature consists of, if its Python object can follow edits of it."""
    outputs = [value.source() for value in module.outputs_of(signature).values()]
    call = region_of(outputs[0].node) if outputs else None
    if not isinstance(call, Call) or call.callee.sealed or call.callee not in module.exported:
        return None
    inputs = list(signature.inputs.values())
    is_plain = (
        not signature.composite_inputs | signature.composite_outputs
        and all(value.node.op == "Placeholder" for value in inputs)
        and set(inputs) == set(call.operands[: len(inputs)])
        and len(outputs) == len(call.node.outputs)
        and set(outputs) == set(call.node.outputs)
    )
    return call if is_plain else None


def own_entry_function(module: Module, name: str) -> None:
    """Give a signature with an ``entry_call`` a function that nothing else uses."""
    origin, call = module.edit_signature(name), entry_call(module, module.signatures[name])
    assert call is not None
    if not origin.has_own_function:
        call.node.attrs["f"] = clone_function(call.callee)
        module.exported[call.callee] = None
        origin.has_own_function = True


def set_input_shape(value: Value, dims: Iterable[int | None]) -> None:
    value.shape = tf.TensorShape(dims)
    if value.node.op in FEEDS:
        value.node.attrs["shape"] = value.shape
