"""Bringing the uses of variables to the form that forwarding handles.

Afterwards their regions are private, no loop condition writes them, and every write is an
AssignVariableOp.
"""

from collections import defaultdict
from collections.abc import Callable, Collection

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects, is_handle, resource_root
from tfx_passes.ir import Builder, Function, Loop, Module, Node, Region, Value, region_of
from tfx_passes.passes.cleanup.inline import inline_function
from tfx_passes.passes.resources.decompose import decompose
from tfx_passes.passes.resources.schedule import Lanes, covers, schedule


class Preparer:
    """Prepares one function after another of a module."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._calls = CallGraph(module)

    def prepare(
        self, function: Function, roots: Collection[Value], find_lanes: Callable[[], Lanes] = dict
    ) -> None:
        """Prepare ``function`` and its callees; if it has lanes, only the nodes that are in one."""
        # Each look is a fresh one, since the functions change under it.
        while loops := self._loops_to_rotate(function, roots, find_lanes()):
            for loop in loops:
                self._calls.unshare(loop)
                _rotate(loop)
            self._calls = CallGraph(self._module)
        lanes, effects = find_lanes(), Effects()
        nodes = [n for n in schedule(function, effects, lanes) if _takes_part(n, roots, lanes)]
        _order_writes(nodes, roots, lanes, effects)
        composite = [n for n in nodes if n.op != "AssignVariableOp" and effects.of(n).writes]
        for node in nodes:
            if region := region_of(node):
                self._prepare_region(region, roots)
        for node in composite:
            if not region_of(node):
                decompose(node)

    def _prepare_region(self, region: Region, roots: Collection[Value]) -> None:
        self._calls.unshare(region)
        slots = _slots(region, roots)
        for function in region.functions:
            self.prepare(function, {function.params[slot] for slot in slots})

    @staticmethod
    def _loops_to_rotate(function: Function, roots: Collection[Value], lanes: Lanes) -> list[Loop]:
        regions = [region_of(node) for node in function.nodes if _takes_part(node, roots, lanes)]
        effects = Effects()
        return [
            loop
            for loop in regions
            if isinstance(loop, Loop)
            and effects.of_function(loop.cond).writes
            & {loop.cond.params[slot] for slot in _slots(loop, roots)}
        ]


def _takes_part(node: Node, roots: Collection[Value], lanes: Lanes) -> bool:
    is_run = not lanes or node in lanes
    return is_run and any(is_handle(v) and resource_root(v) in roots for v in node.inputs)


def _slots(region: Region, roots: Collection[Value]) -> list[int]:
    operands = enumerate(region.operands)
    return [slot for slot, value in operands if is_handle(value) and resource_root(value) in roots]


def _order_writes(
    nodes: list[Node], roots: Collection[Value], lanes: Lanes, effects: Effects
) -> None:
    """Two unordered `v += 1` add 2 as kernels, but could add 1 as reads and assignments."""
    earlier: dict[Value, list[Node]] = defaultdict(list)
    for node in nodes:
        mask = lanes.get(node, 0)
        written = effects.of(node).writes
        for root in dict.fromkeys(resource_root(v) for v in node.inputs if is_handle(v)):
            if root in written and root in roots:
                shared = (n for n in reversed(earlier[root]) if covers(lanes.get(n, 0), mask))
                node.add_controls(filter(None, [next(shared, None)]))
                earlier[root].append(node)


def _rotate(loop: Loop) -> None:
    """while cond(): body()    ->    go = cond(); while go: body(); go = cond()"""
    node, cond, body, effects = loop.node, loop.cond, loop.body, Effects()
    first = Builder.replacing(node).call(cond, loop.operands)
    ordered = [inner for inner in body.nodes if effects.of(inner).is_ordered]
    again = Builder(body, "cond", controls=ordered).call(cond, body.results)

    carried = Function(cond.name, dict(cond.attrs))
    for param in cond.params:
        carried.add_param_like(param)
    node.attrs["cond"] = carried
    slot = loop.add_carry(first.output, cond.results[0].shape)
    carried.exit.add_input(Builder(carried).identity(carried.params[slot]))
    body.exit.set_input(slot, again.output)
    body.exit.add_controls([again])
    node.add_controls([first])
    for call in (first, again):
        inline_function(call, cond, list(call.inputs), effects)
