"""The ``freeze`` pass."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.liveness import Liveness
from tfx_passes.analysis.op_facts import has_v1_control_flow
from tfx_passes.analysis.variables import Uses, variable_uses
from tfx_passes.base import Context, Pass
from tfx_passes.ir import Builder, Module, Node, Value, Variable
from tfx_passes.passes.keep_signatures import (
    reduce_to_signatures,
    serving_nodes,
    stays_sealed,
    why_not_reducible,
)


@dataclass(frozen=True)
class Freeze(Pass):
    """Turn variables that the signatures only read into constants.

        y = x @ read(w)               ->    y = x @ const
        seed += 1, and nothing else   ->    (nothing)

    A variable that is written, but on which no output or effect depends, is dropped. Frozen
    variables cannot be trained or assigned, so a SavedModel is reduced as by `keep-signatures`,
    and a rewritten function keeps the values that they had when it was traced.
    """

    name = "freeze"

    def run(self, module: Module, context: Context) -> None:
        if not module.variables:
            return
        if reason := _why_not_at_all(module):
            context.declined(module.graph.exit, reason)
            return
        uses = variable_uses(module, _running_nodes(module))
        plan = _plan(module, uses)
        if None in plan.values():
            reduce_to_signatures(module, context)
            CallGraph(module).unshare_all()  # A shared function may get different variables.
            uses = variable_uses(module, _running_nodes(module))
            plan = _plan(module, uses)
        for variable, reason in plan.items():
            if reason:
                context.declined(variable.handle.node, f"variable {variable.name!r} {reason}")
            else:
                context.changed(
                    "variables dropped" if uses[variable].writes else "variables frozen"
                )
        doomed = [variable for variable, reason in plan.items() if reason is None]
        for node in dict.fromkeys(node for variable in doomed for node in uses[variable].writes):
            _drop_write(node)
        for variable in doomed:
            _make_constant(variable, uses[variable])
        module.variables = [variable for variable in module.variables if plan[variable]]


def _why_not_at_all(module: Module) -> str | None:
    if has_v1_control_flow(module.graph):
        return "the graph has TF1 control flow; run 'functionalize-control-flow' first"
    return None if module.is_live else why_not_reducible(module)


def _running_nodes(module: Module) -> set[Node]:
    return set(module.graph.nodes) if module.is_live else serving_nodes(module)


def _plan(module: Module, uses: dict[Variable, Uses]) -> dict[Variable, str | None]:
    """For each variable, why it has to stay, or None."""
    plan = {variable: _why_not_followable(module, uses[variable]) for variable in uses}
    written = [variable for variable in uses if uses[variable].writes and not plan[variable]]
    # Python can read the variables of a live function.
    for variable in written if module.is_live else _observed(module, written, uses):
        plan[variable] = f"is written by {uses[variable].writes[0].name!r}"
    return plan


def _why_not_followable(module: Module, uses: Uses) -> str | None:
    for _, reason in uses.escapes:
        return f"cannot be followed: {reason}"
    for function in (function for region in uses.regions for function in region.functions):
        if has_v1_control_flow(function) or stays_sealed(module, function):
            return f"is passed to {function.name!r}, which cannot be edited"
    return None


def _observed(
    module: Module, candidates: list[Variable], uses: dict[Variable, Uses]
) -> list[Variable]:
    """Those whose value can reach an output, or an effect other than a write to one of them."""
    if not candidates:
        return []
    required = {node for other in uses.keys() - set(candidates) for node in uses[other].writes}
    optional = {node for variable in candidates for node in uses[variable].writes} - required
    implies: dict[Node, list[Node]] = defaultdict(list)
    for variable in candidates:
        # Any live access needs every write; going through the first keeps this linear.
        reads, writes = uses[variable].reads, uses[variable].writes
        implies[writes[0]] += writes
        for node in (*reads, *writes):
            implies[node].append(writes[0])
    serving_only = dataclasses.replace(module, exported={}, has_objects=False)
    live = Liveness(serving_only, optional, implies)
    return [
        variable
        for variable in candidates
        if uses[variable].writes[0] in live or module.graph.exit in uses[variable].reads
    ]


def _drop_write(node: Node) -> None:
    """Its results, if any, lead nowhere, but must have a producer until they are pruned."""
    builder = Builder.replacing(node)
    stand_ins = []
    for value in node.outputs:
        dims = [dim or 0 for dim in value.shape] if value.shape.rank is not None else []
        zero = builder.constant(
            b"" if value.dtype.base_dtype == tf.string else 0, value.dtype.base_dtype
        )
        stand_ins.append(builder.op("Fill", builder.constant(dims, tf.int32), zero))
    node.replace_with(stand_ins)


def _make_constant(variable: Variable, uses: Uses) -> None:
    """Let the value flow wherever the handle did."""
    tensor, root = variable.value, variable.handle
    constant = Builder(root.node.function).constant(tensor)
    constant.node.name = root.node.name
    constant.node.add_controls(root.node.controls)
    for handle in uses.handles:
        if handle is not root and handle.dtype == tf.resource:
            _retype(handle, constant)
    root.replace_uses(constant)
    for node in uses.reads:
        if node in node.function.nodes:
            _read_tensor(node)
    if root.node in root.node.function.nodes:
        root.node.retire()


def _retype(handle: Value, like: Value) -> None:
    handle.dtype, handle.shape, handle.handle_data = like.dtype, like.shape, ()
    node = handle.node
    if node.op == "Identity":
        node.attrs["T"] = like.dtype
    elif node.op == "IdentityN":
        node.attrs["T"] = tuple(value.dtype for value in node.outputs)


def _read_tensor(node: Node) -> None:
    """Turn a read of a variable into the same op on a tensor."""
    builder = Builder.replacing(node)
    tensor, *others = node.inputs
    attrs = node.attrs
    if node.op == "ReadVariableOp":
        result = builder.identity(tensor)
    elif node.op == "ResourceGather":
        batch_dims = attrs["batch_dims"]
        axis = builder.constant(batch_dims)
        result = builder.op("GatherV2", tensor, others[0], axis, batch_dims=batch_dims)
    elif node.op == "ResourceGatherNd":
        result = builder.op("GatherNd", tensor, others[0])
    elif node.op == "VariableShape":
        result = builder.op("Shape", tensor, out_type=attrs["out_type"])
    elif node.op in ("VarIsInitializedOp", "IsVariableInitialized"):
        result = builder.constant(True, tf.bool)
    else:  # A TF1 reference is read by the op that uses it.
        return
    if result.shape.is_compatible_with(node.output.shape):
        result.shape = result.shape.merge_with(node.output.shape)
    result.node.name = node.name
    node.replace_with([result])
