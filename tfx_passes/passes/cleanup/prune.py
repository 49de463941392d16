"""The ``prune`` pass."""

from dataclasses import dataclass

from tfx_passes.analysis.effects import Effects, is_inert
from tfx_passes.analysis.liveness import Callers, Liveness
from tfx_passes.ir import (
    Builder,
    Function,
    Loop,
    Module,
    Node,
    Region,
    ancestors,
    region_of,
    regions_in,
)
from tfx_passes.ops.traits import CHECKS
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions

_HARMLESS_ON_IDENTITY = {"T", "_class", "_has_manual_control_dependencies"}


@dataclass(frozen=True)
class Prune(Pass):
    """Remove what no result or effect needs.

        a = exp(x); b = identity(x); while (i, b, unused): ...    ->    while (i, x): ...

    That is nodes, Identity ops, control edges that order no effects, and the operands, results
    and carries of calls, branches and loops; a shared function loses what no caller needs.
    Writes, assertions and prints stay.
    """

    name = "prune"
    shares_analyses = True

    def run(self, module: Module, context: Context) -> None:
        functions = structured_functions(module, context)
        if module.graph in functions:
            context.changed("nodes removed", remove_unfetched(module))
        # Removing one thing can free another; models settle in two or three rounds.
        before = None
        while before != context.report.changes:
            before = dict(context.report.changes)
            _prune_once(module, set(functions), context)
        if module.signatures_only:  # No object names the state, so what is unused has gone.
            module.variables = [v for v in module.variables if v.handle.node in module.graph.nodes]
            module.tables = [t for t in module.tables if t.handle.node in module.graph.nodes]


def remove_unfetched(module: Module) -> int:
    """In the top-level graph, even an effect happens only if something fetched waits for it."""
    graph = module.graph
    if module.is_live:  # This graph is a function's body.
        return 0
    needed = ancestors([graph.exit, *(node for node in graph.nodes if node.pinned)])
    unneeded = [node for node in graph.nodes if node not in needed]
    for node in unneeded:
        node.erase()
    return len(unneeded)


def _prune_once(module: Module, editable: set[Function], context: Context) -> None:
    functions = [function for function in module.functions() if function in editable]
    for function in functions:
        function.nodes = dict.fromkeys(function.sorted_nodes())  # Later sorts are then quick.
        for region in regions_in(function):
            context.changed("outputs forwarded", _forward_outputs(region))
    live = Liveness(module, effects=context.effects, calls=context.calls)
    groups = [callers for callers in live.all_callers() if callers.live_regions]
    for callers in groups:
        _keep_order_of_dead_slots(callers)
    for function in functions:
        for node in reversed(function.sorted_nodes()):
            if node not in live and (node.op != "NoOp" or not node.control_users):
                node.retire()
                context.changed("nodes removed")
    for callers in groups:
        context.changed("slots removed", _remove_dead_slots(callers))
    effects = context.effects
    for function in module.functions():
        if function in editable:
            _simplify_edges(function, effects, context)


def _forward_outputs(region: Region) -> int:
    """Use the operand in place of an output that only repeats it."""
    forwarded = 0
    node = region.node
    for output in node.outputs if not node.pinned else ():
        operand = region.forwarded_operand(output.index) if output.users else None
        if operand is not None and not operand.is_ref:
            copy = Builder(node.function, node.name, controls=[node]).identity(operand)
            output.replace_uses(copy)
            forwarded += 1
    return forwarded


def _dead_slots(callers: Callers) -> tuple[set[int], set[int]]:
    region = callers.live_regions[0]
    operands = set(range(len(region.operands))) - callers.live_operands
    return operands, set(range(len(region.node.outputs))) - callers.live_outputs


def _keep_order_of_dead_slots(callers: Callers) -> None:
    """A value that nobody needs may be all that makes its user wait for an effect."""
    operands, outputs = map(sorted, _dead_slots(callers))
    for region in callers.live_regions:
        region.node.add_controls(region.node.inputs[region.selectors + s].node for s in operands)
    for function in callers.regions[0].producers:
        function.exit.add_controls(function.results[slot].node for slot in outputs)


def _remove_dead_slots(callers: Callers) -> int:
    operands, outputs = _dead_slots(callers)
    if not operands and not outputs:
        return 0
    first, *others = callers.live_regions
    first.remove_outputs(sorted(outputs))
    first.remove_operands(sorted(operands))
    for region in others:  # Their functions are done.
        node, offset = region.node, region.selectors
        node.set_outputs([value for value in node.outputs if value.index not in outputs])
        node.set_inputs(v for index, v in enumerate(node.inputs) if index - offset not in operands)
        region.remove_operands([])  # For the attributes that hold positions.
    return len(operands) + (0 if isinstance(first, Loop) else len(outputs))


def _simplify_edges(function: Function, effects: Effects, context: Context) -> None:
    after_effect: set[Node] = set()
    for node in [*function.sorted_nodes(), function.exit]:
        # Once TensorFlow has inlined a region, its outputs no longer wait for its effects.
        operands = node.inputs if node.controls and node is not function.exit else ()
        implied = {value.node for value in operands if not region_of(value.node)}
        for before in [b for b in node.controls if b not in after_effect or b in implied]:
            # Those who run a pinned node by name may count on all that it waits for.
            if not (node.pinned and before.pinned):
                node.remove_control(before)
                context.changed("control edges removed")
        if (
            node.op in CHECKS
            or not after_effect.isdisjoint(node.predecessors())
            or (not is_inert(node) and effects.of(node).is_ordered)
        ):
            after_effect.add(node)
        if node.pinned:
            continue
        if node.op == "NoOp" and len(node.controls) <= 1:
            for user in node.control_users:
                user.add_controls(node.controls)
        elif _is_plain_identity(node):
            (operand,) = node.inputs
            node.output.replace_uses(operand)
            for user in node.control_users:
                user.add_controls([operand.node])
        else:
            continue
        node.erase()
        context.changed("nodes removed")


def _is_plain_identity(node: Node) -> bool:
    if node.op != "Identity" or node.controls or not _HARMLESS_ON_IDENTITY.issuperset(node.attrs):
        return False
    (operand,), function = node.inputs, node.function
    # A result's own Identity would only be put back on export.
    if function.exit in node.output.users and (
        operand.node not in function.nodes or operand.node.op != "Identity"
    ):
        return False
    adds_nothing = operand.shape.is_subtype_of(node.output.shape)
    return adds_nothing and not operand.is_ref and node.device in ("", operand.node.device)
