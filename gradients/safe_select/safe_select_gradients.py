"""The ``safe-select-gradients`` pass."""

from collections import defaultdict
from dataclasses import dataclass

from gradients.safe_select.demand import Demand, Need, is_inexact
from gradients.safe_select.gating import erase_unused, gate_cone
from gradients.safe_select.kinds import Kind, can_make_nan, kind_of
from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Call, Function, Module, Node, ancestors, loops_in, region_of, regions_in
from tfx_passes.ops.state import RESOURCE_READS
from tfx_passes.passes.cleanup.inline import inline_function, why_not_inlined
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions

_LEAKS = "NaN or inf in its unused entries can still reach the gradient"
_GRADIENT_SCOPES = ("gradient_tape/", "gradients/")


@dataclass(frozen=True)
class SafeSelectGradients(Pass):
    """Keep NaN and inf on the side that a select or branch does not take out of the gradient.

        where(c, sqrt(x), y)    ->    where(c, sqrt(where(c, x, stop_gradient(x))), y)

    That holds at every order, and through elementwise ops, reshapes, slices, reductions, matrix
    products, convolutions, calls and branches. Values stay the same, and so does a NaN on the side
    taken. The result is plain ops, so a SavedModel keeps the fix. Where a condition or a dynamic
    shape depends on the side, the side is computed twice.

    Apply it to the forward function: gradient ops that are already in the graph do not change. An
    op through which single entries cannot be followed, such as a loop, is declined.
    """

    name = "safe-select-gradients"
    precedes_gradients = True

    def run(self, module: Module, context: Context) -> None:
        effects = Effects(module)
        choosing: set[Function] = set()
        for function in module.functions():
            if any(_chooses(node, choosing) for node in function.nodes):
                choosing.add(function)
        skipped = set(module.functions()) - set(structured_functions(module, context))
        # Callers first: they hand masks to copies of their branches.
        pending, seen = module.roots(), set(module.roots())
        while pending:
            function = pending.pop()
            if function not in skipped and function not in module.gradients.values():
                _inline_around_selects(function, choosing, effects, context)
                _protect(function, effects, context)
            for callee in (callee for node in function.nodes for callee in node.callees()):
                if callee not in seen:
                    seen.add(callee)
                    pending.append(callee)


def _chooses(node: Node, choosing: set[Function]) -> bool:
    if kind_of(node) in (Kind.SELECT, Kind.BRANCH):
        return any(map(is_inexact, node.outputs))
    return not choosing.isdisjoint(node.callees())


def _inline_around_selects(
    function: Function, choosing: set[Function], effects: Effects, context: Context
) -> None:
    """Bring a select and its sides into one function."""
    while True:
        selects = [node for node in function.nodes if _chooses(node, choosing)]
        before = ancestors(value.node for node in selects for value in node.inputs)
        calls = [
            call
            for call in regions_in(function)
            if isinstance(call, Call)
            and (call.node in before or (call.callee in choosing and _takes_computed(call.node)))
            and any(map(is_inexact, call.node.outputs))
            and not why_not_inlined(call)
        ]
        if not calls:
            return
        for call in calls:
            inline_function(call.node, call.callee, list(call.operands), effects)
        context.changed("calls inlined", len(calls))


def _takes_computed(node: Node) -> bool:
    sources = (value.source().node for value in node.inputs if is_inexact(value))
    return any(source.inputs and source.op not in RESOURCE_READS for source in sources)


def _protect(function: Function, effects: Effects, context: Context) -> None:
    demand = Demand(function, effects)
    _decline_what_leaks(function, demand, effects, context)
    has_gradient_ops = any(node.name.startswith(_GRADIENT_SCOPES) for node in function.nodes)
    if has_gradient_ops and any(kind_of(node) is Kind.SELECT for node in function.nodes):
        context.note(
            f"{function.name!r} already holds gradient ops, and they do not change; rewrite the "
            "function that is differentiated instead"
        )
    if not demand.roots:
        return
    for roots, between in reversed(_groups(demand)):
        masking = gate_cone(demand, roots, between, effects)
        for node in masking.coarse:
            context.declined(node, f"its entries cannot be told apart, so {_LEAKS}")
        for node in filter(demand.is_partly_whole, demand.in_order(masking.cone - set(between))):
            context.declined(node, f"another of its results is used whole, so {_LEAKS}")
    context.changed("selects and branches protected", len(demand.roots))
    erase_unused(reversed(demand.order), effects)


def _decline_what_leaks(
    function: Function, demand: Demand, effects: Effects, context: Context
) -> None:
    risky: set[Node] = set()
    for node in demand.order:
        operands = demand.operands(node)
        is_read = node.op in RESOURCE_READS
        if (operands and can_make_nan(node) and not is_read) or any(
            value.node in risky for value in operands
        ):
            risky.add(node)
    for node, reason in demand.stopped.items():
        if any(demand.needs[value] is Need.PART for value in node.outputs):
            context.declined(node, f"{reason}, so {_LEAKS}")
        elif any(value.node in risky for value in demand.operands(node)):
            context.declined(node, f"{reason}, so only what is computed inside it is protected")
    for loop in loops_in(function):
        if demand.is_needed(loop.node) and any(value.node in risky for value in loop.operands):
            inner = Demand(loop.body, effects, _carried_needs(loop.body), for_caller=True)
            for operand, param in zip(loop.operands, loop.body.params, strict=True):
                if inner.needs[param] is Need.PART and operand.node in risky:
                    context.declined(operand.node, f"a loop selects from its result; {_LEAKS}")


def _carried_needs(body: Function) -> list[Need]:
    """A value that is only handed on to the next iteration is not used by this one."""
    pairs = zip(body.results, body.params, strict=True)
    return [Need.NONE if result.source() is param else Need.ALL for result, param in pairs]


def _groups(demand: Demand) -> list[tuple[list[Node], list[Node]]]:
    """The roots that can share one copy of their cones, and the ops between them; earliest first.

    Groups part at what cannot be copied, or should not run twice.
    """
    levels: dict[Node, int] = {}
    roots: dict[int, list[Node]] = defaultdict(list)
    following: set[Node] = set(demand.roots)  # They take a gradient to a root of their level.
    for node in demand.order:
        level = max((levels.get(before, 0) for before in node.predecessors()), default=0)
        operands = demand.operands(node) if demand.is_needed(node) else []
        if node in following:
            roots[level].append(node)
        elif (
            operands
            and node not in demand.cone
            and (region_of(node) or demand.why_not_copied(node))
        ):
            level += 1
        elif demand.is_partly_whole(node) or any(
            value.node in following and levels[value.node] == level for value in operands
        ):
            following.add(node)
        levels[node] = level
    is_root = set(demand.roots)
    leading = set(is_root)
    between: dict[int, list[Node]] = defaultdict(list)
    for node in reversed(demand.order):
        if node in leading:
            leading.update(b for b in node.predecessors() if levels.get(b) == levels[node])
            is_plain = node not in demand.cone or demand.is_partly_whole(node)
            if node in following and node not in is_root and is_plain:
                between[levels[node]].append(node)
    return [(roots[level], between[level]) for level in sorted(roots)]
