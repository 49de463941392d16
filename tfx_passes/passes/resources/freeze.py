"""The ``freeze`` pass."""

import dataclasses
from collections import defaultdict
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.liveness import Liveness
from tfx_passes.analysis.variables import Uses, variable_uses
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Builder, Module, Node, Variable, ancestors
from tfx_passes.ir.module import callees_first
from tfx_passes.ir.save import PROTO_LIMIT
from tfx_passes.ops.state import VARIABLE_DECLARATIONS
from tfx_passes.passes.cleanup.keep_signatures import reduce_to_signatures, running_nodes
from tfx_passes.passes.resources import obstacles
from tfx_passes.passes.resources.reads import read_tensor, retype
from tfx_passes.passes.resources.state_to_io import plan_state
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass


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
        _decline_unstored(module, context)
        if not module.variables:
            return
        if reason := obstacles.why_variables_stay(module):
            context.declined(module.graph.exit, reason)
            return
        uses = variable_uses(module, running_nodes(module))
        plan = _plan(module, uses)
        _refuse_if_too_large([v for v in plan if not plan[v] and _is_weight(uses[v])])
        if None in plan.values() and _make_editable(module, context):
            uses = variable_uses(module, running_nodes(module))
            plan = _plan(module, uses)
        obstacles.report(plan, context)
        doomed = [variable for variable, reason in plan.items() if reason is None]
        for variable in doomed:
            context.changed("variables dropped" if uses[variable].writes else "variables frozen")
        for node in dict.fromkeys(node for variable in doomed for node in uses[variable].writes):
            _drop_write(node)
        for variable in doomed:
            _make_constant(variable, uses[variable])
        module.variables = [variable for variable in module.variables if plan[variable]]


def _make_editable(module: Module, context: Context) -> bool:
    """Return whether anything changed."""
    before = (module.signatures_only, module.functions())
    reduce_to_signatures(module, context)
    CallGraph(module).unshare_all()  # A shared function may get different variables.
    return before != (module.signatures_only, module.functions())


def _decline_unstored(module: Module, context: Context) -> None:
    known = {variable.handle.node for variable in module.variables}
    known.update(handle.node for handle in module.foreign_state)
    served = ancestors(value.node for value in module.graph.results)
    top = [node for node in module.graph.nodes if module.is_live or node in served]
    callees = callees_first([callee for node in top for callee in node.callees()])
    for node in (*top, *(node for function in callees for node in function.nodes)):
        if node.op in VARIABLE_DECLARATIONS and node not in known:
            reason = (
                f"variable {node.name!r} has no value in a checkpoint; transform a SavedModel "
                "that stores it (a GraphDef holds no values, and local variables are not saved)"
            )
            context.declined(node, reason)


def _is_weight(uses: Uses) -> bool:
    return bool(uses.reads) and not uses.writes


def _refuse_if_too_large(variables: list[Variable]) -> None:
    """This needs the checkpoint's index only."""
    total = sum(variable.value.nbytes for variable in variables)
    if total > PROTO_LIMIT:
        largest = max(variables, key=lambda variable: variable.value.nbytes)
        raise RefusedError(
            f"freeze: the variables would become {total / 2**30:.1f} GB of constants (the largest "
            f"is {largest.name!r}), but protobuf limits a graph to 2 GB; keep the weights in "
            "variables, as the targets 'tf' and 'xla' do, or split the model"
        )


def _plan(module: Module, uses: dict[Variable, Uses]) -> dict[Variable, str | None]:
    """For each variable, why it has to stay, or None."""
    plan = obstacles.unfollowable(module, uses, reducing=True)
    plan |= {v: f"holds a {v.value.dtype.name}" for v in uses if not v.value.is_plain}
    written = [variable for variable in uses if uses[variable].writes and not plan[variable]]
    # Python can read the variables of a live function.
    kept = written if module.is_live else _observed(module, written, uses)
    as_state = plan_state(module, uses) if kept else {}
    for variable in kept:
        if reason := as_state[variable]:
            plan[variable] = f"changes, but cannot become an input and an output: it {reason}"
        else:
            writer = uses[variable].writes[0].name
            plan[variable] = f"is written by {writer!r}; run 'state-to-io' first"
    return plan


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
            retype(handle, *constant.spec)
    root.replace_uses(constant)
    for node in uses.reads:
        if node in node.function.nodes:
            read_tensor(node, node.inputs[0])
    if root.node in root.node.function.nodes:
        root.node.retire()
