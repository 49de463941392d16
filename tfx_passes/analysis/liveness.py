"""Which nodes and values matter, looking through calls, branches and loops."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects, is_inert
from tfx_passes.ir import Branch, Function, Loop, Module, Node, Region, Value, region_of
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.ops.traits import CHECKS


@dataclass(eq=False)
class Callers:
    """The regions that run the same functions, when nothing else can see those.

    They have one interface, so a slot is live in all of them or in none.
    """

    regions: list[Region]
    live_regions: list[Region] = field(default_factory=list)
    live_operands: set[int] = field(default_factory=set)
    live_outputs: set[int] = field(default_factory=set)


class Liveness:
    """Results, effects and pinned nodes are live, and so is all that they need.

    Control edges order nodes but make none live. The effects in ``optional`` are live only if
    something asks for them: ``implies`` maps a node to what is live whenever it is.
    """

    def __init__(
        self,
        module: Module,
        optional: Collection[Node] = (),
        implies: Mapping[Node, Collection[Node | Value]] | None = None,
        effects: Effects | None = None,
        calls: CallGraph | None = None,
    ) -> None:
        self._live: set[Node | Value] = set()
        self._pending: list[Node | Value] = []
        self._implies = implies or {}
        effects, functions = effects or Effects(module), module.functions()
        self._callers = _find_callers(calls or CallGraph(module), functions)
        self._slots = {p: slot for f in functions for slot, p in enumerate(f.params)}
        for function in functions:
            untouchable = has_v1_control_flow(function)
            if untouchable or function not in self._callers:
                self._mark(*function.params, *function.results)
            self._mark(*(param for param in function.params if param.node.pinned))
            for node in function.nodes:
                if untouchable or node.pinned:
                    self._mark(node, *node.outputs)
                elif node.op in CHECKS and node.control_users:
                    self._mark(node)
                elif is_inert(node) or node in optional or self.private_region(node):
                    continue
                elif effects.of(node).must_run:
                    self._mark(node)
        while self._pending:
            item = self._pending.pop()
            if isinstance(item, Value):
                self._visit_value(item)
            else:
                self._visit_node(item)

    def __contains__(self, item: Node | Value) -> bool:
        return item in self._live

    def all_callers(self) -> list[Callers]:
        """The regions whose slots were judged one by one."""
        return list(dict.fromkeys(self._callers.values()))

    def private_region(self, node: Node) -> Region | None:
        """The view of ``node`` if it alone runs its functions."""
        callers = self._callers_of(node)
        return callers.regions[0] if callers and len(callers.regions) == 1 else None

    def _callers_of(self, node: Node) -> Callers | None:
        region = region_of(node)
        return self._callers.get(region.functions[0]) if region else None

    def _mark(self, *items: Node | Value) -> None:
        for item in items:
            if item not in self._live:
                self._live.add(item)
                self._pending.append(item)

    def _visit_node(self, node: Node) -> None:
        self._mark(*self._implies.get(node, ()))
        around = self._callers.get(node.function)
        if around and len(around.regions) == 1:
            self._mark(around.regions[0].node)
        region = region_of(node)
        callers = self._callers.get(region.functions[0]) if region else None
        if callers is None or region is None:
            self._mark(*node.inputs)
            return
        callers.live_regions.append(region)
        self._mark(*(node.inputs[region.selectors + slot] for slot in callers.live_operands))
        if isinstance(region, Loop):
            self._mark(*region.cond.results, *region.body.params[: region.reserved_slots])
        elif isinstance(region, Branch):
            self._mark(region.selector)

    def _visit_value(self, value: Value) -> None:
        if value in self._slots:
            if callers := self._callers.get(value.node.function):
                self._mark_operand(callers, self._slots[value])
            return
        self._mark(value.node)
        if callers := self._callers_of(value.node):
            self._mark_output(callers, value.index)

    def _mark_operand(self, callers: Callers, slot: int) -> None:
        if slot not in callers.live_operands:
            callers.live_operands.add(slot)
            first = callers.regions[0]
            self._mark(*(function.params[slot] for function in first.functions))
            self._mark(*(r.node.inputs[r.selectors + slot] for r in callers.live_regions))
            if isinstance(first, Loop):
                self._mark_output(callers, slot)

    def _mark_output(self, callers: Callers, slot: int) -> None:
        if slot not in callers.live_outputs:
            callers.live_outputs.add(slot)
            first = callers.regions[0]
            self._mark(*(function.results[slot] for function in first.producers))
            if isinstance(first, Loop):
                self._mark_operand(callers, slot)


def _find_callers(calls: CallGraph, functions: list[Function]) -> dict[Function, Callers]:
    module, found = calls.module, {}
    fixed = {function for function in functions if has_v1_control_flow(function)}
    fixed.update([module.graph] if module.has_objects else [])
    for function in functions:
        sites = calls.sites[function]
        regions = [region for region in map(region_of, sites) if region]
        if function in found or not sites or len({r.node for r in regions}) < len(sites):
            continue
        shared = regions[0].functions
        is_uniform = all(type(r) is type(regions[0]) and r.functions == shared for r in regions)
        is_hidden = not any(
            f.sealed or f in module.exported or len(calls.sites[f]) != len(sites) for f in shared
        )
        if is_uniform and is_hidden and not any(n.pinned or n.function in fixed for n in sites):
            found.update(dict.fromkeys(shared, Callers(regions)))
    return found
