"""The ``fuse-loops`` pass."""

from collections import defaultdict, deque
from dataclasses import dataclass

from controlflow.optimize.counted import Linear, Trips
from controlflow.optimize.region_pass import (
    Analyses,
    RegionPass,
    is_left_to_executor,
    why_fixed,
)
from tfx_passes.ir import Builder, Cloner, Function, Loop, Node, region_of
from tfx_passes.ir.loop_edits import has_counter, set_result
from tfx_passes.rewriting.context import Context

# Separate loops can run on separate cores, which is worth more unless their steps are this cheap
# beside what a loop adds to them.
_CHEAP_STEP = 2.0
# Trying every pair of loops would be quadratic.
_NEIGHBOURS = 8


@dataclass(frozen=True)
class FuseLoops(RegionPass[Loop]):
    """Run independent, neighbouring loops with the same number of iterations as one.

        for i < n: a = f(a); for j < n: b = g(b)    ->    for i < n: a = f(a); b = g(b)

    Neither loop may wait for the other, or have effects other than on variables. With `if-faster`,
    only loops that spend much of their time on looping are fused.
    """

    name = "fuse-loops"

    if_faster: bool = False

    def rewrite(self, loop: Loop, analyses: Analyses, context: Context) -> None:
        function = loop.node.function
        partners = analyses.notes
        if (self, function) not in partners:
            partners[self, function] = self._partners(function, analyses)
        for other in partners[self, function].get(loop.node, ()):
            if other.node not in function.nodes or not analyses.edited.isdisjoint(other.functions):
                continue
            if reason := _why_not(loop, other, analyses):
                context.declined(loop.node, f"{other.node.name!r} runs as often, but {reason}")
                continue
            analyses.edited.update(loop.functions)
            _absorb(loop, other)
            context.changed("loops fused")
            return

    def _partners(self, function: Function, analyses: Analyses) -> dict[Node, list[Loop]]:
        """For each loop, the next few that run as often."""
        by_count: dict[Linear, list[Loop]] = defaultdict(list)
        regions = map(region_of, function.sorted_nodes())
        for loop in (region for region in regions if isinstance(region, Loop)):
            if self._is_candidate(loop, analyses) and (count := Trips(loop, analyses).linear):
                by_count[count].append(loop)
        return {
            loop.node: loops[after : after + _NEIGHBOURS]
            for loops in by_count.values()
            for after, loop in enumerate(loops, 1)
        }

    def _is_candidate(self, loop: Loop, analyses: Analyses) -> bool:
        if not analyses.edited.isdisjoint(loop.functions) or why_fixed(loop, analyses):
            return False
        if not has_counter(loop):
            return False
        if not self.if_faster:
            return True
        is_cheap = analyses.costs.of_all(loop.body.nodes) < _CHEAP_STEP * analyses.costs.plumbing(
            loop
        )
        return is_cheap and is_left_to_executor(loop, analyses)


def _why_not(first: Loop, second: Loop, analyses: Analyses) -> str | None:
    a, b = first.node, second.node
    if _waits_for(b, a) or _waits_for(a, b):
        return "one waits for the other"
    if any(analyses.effects.of(node).opaque for node in (a, b)):
        return "one has effects that could wait for the other's"
    if a.device != b.device or first.operands[0].dtype != second.operands[0].dtype:
        return "they are on different devices, or count in different types"
    # A loop's gradient goes through its whole body, where an op may have none or give NaN.
    reached = analyses.differentiated(a.function)
    if reached.isdisjoint(a.outputs) != reached.isdisjoint(b.outputs):
        return "gradients pass through only one of them"
    if analyses.module.runs_on_demand(a.function):
        roots = [*(v.node for v in a.function.results), *(n for n in a.function.nodes if n.pinned)]
        if _waiting(a).intersection(roots) != _waiting(b).intersection(roots):
            return "a caller may fetch only one of them"
    return None


def _waits_for(node: Node, earlier: Node) -> bool:
    """Looks at the nearest nodes first, so that a long chain is not walked to its start."""
    seen, pending = {node}, deque([node])
    while pending and earlier not in seen:
        found = set(pending.popleft().predecessors()) - seen
        seen |= found
        pending += found
    return earlier in seen


def _waiting(node: Node) -> set[Node]:
    """All that waits for ``node``."""
    found = {node}
    for later in node.function.sorted_nodes():
        if not found.isdisjoint(later.predecessors()):
            found.add(later)
    return found


def _absorb(loop: Loop, other: Loop) -> None:
    """Add the carries and the body of ``other``, whose condition then says nothing new."""
    slots = [
        loop.add_carry(operand, param.shape)
        for operand, param in zip(other.operands, other.body.params, strict=True)
    ]
    params = [loop.body.params[slot] for slot in slots]
    cloner = Cloner(loop.body, dict(zip(other.body.params, params, strict=True)), "fused/")
    cloner.clone(other.body.nodes)
    for slot, result in zip(slots, other.body.results, strict=True):
        set_result(loop, slot, cloner.value(result))
    effects = [cloner.node(node) for node in other.body.exit.controls]
    loop.body.exit.add_controls(effects)
    # The next iteration starts when the counter is there.
    set_result(loop, 0, Builder(loop.body, controls=effects).identity(loop.body.results[0]))

    node = loop.node
    node.add_controls(other.node.controls)
    node.attrs["parallel_iterations"] = min(
        n.attrs["parallel_iterations"] for n in (node, other.node)
    )
    for user in other.node.control_users:
        user.add_controls([node])
    for slot, output in zip(slots, other.node.outputs, strict=True):
        output.replace_uses(node.outputs[slot])
    other.node.erase()
