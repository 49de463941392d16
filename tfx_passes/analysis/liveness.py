"""Which nodes and values matter, looking through calls, branches and loops."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.op_facts import CHECKS, has_v1_control_flow
from tfx_passes.ir import Branch, Function, Loop, Module, Node, Region, Value, region_of


class Liveness:
    """Results, effects and pinned nodes are live, and so is all that they need.

    Control edges order nodes but make none live. The effects in ``optional`` are live only if
    something asks for them: ``implies`` maps a node to those that are live whenever it is.
    """

    def __init__(
        self,
        module: Module,
        optional: Collection[Node] = (),
        implies: Mapping[Node, Collection[Node | Value]] | None = None,
    ) -> None:
        self._live: set[Node | Value] = set()
        self._pending: list[Node | Value] = []
        self._implies = implies or {}
        calls, effects = CallGraph(module), Effects(module)
        functions = module.functions()
        self._parents = {function: calls.parent(function) for function in functions}
        self._slots = {p: slot for f in functions for slot, p in enumerate(f.params)}
        for function in functions:
            untouchable = has_v1_control_flow(function)
            if untouchable or not self._parents[function]:
                self._mark(*function.params, *function.results)
            self._mark(*(param for param in function.params if param.node.pinned))
            for node in function.nodes:
                if untouchable or node.pinned:
                    self._mark(node, *node.outputs)
                elif node.op in CHECKS and node.control_users:
                    self._mark(node)
                elif not self.private_region(node) and effects.of(node).must_run:
                    self._mark(*([] if node in optional else [node]))
        while self._pending:
            item = self._pending.pop()
            if isinstance(item, Value):
                self._visit_value(item)
            else:
                self._visit_node(item)

    def __contains__(self, item: Node | Value) -> bool:
        return item in self._live

    def private_region(self, node: Node) -> Region | None:
        """The view of ``node`` if its slots were judged one by one."""
        region = region_of(node)
        return region if region and self._parents[region.functions[0]] else None

    def _mark(self, *items: Node | Value) -> None:
        for item in items:
            if item not in self._live:
                self._live.add(item)
                self._pending.append(item)

    def _visit_node(self, node: Node) -> None:
        self._mark(*self._implies.get(node, ()))
        self._mark_caller(node.function)
        region = self.private_region(node)
        if isinstance(region, Loop):
            self._mark(*region.cond.results, *region.body.params[: region.reserved_slots])
        elif isinstance(region, Branch):
            self._mark(region.selector)
        elif region is None:
            self._mark(*node.inputs)

    def _mark_caller(self, function: Function) -> None:
        if parent := self._parents[function]:
            self._mark(parent.node)

    def _visit_value(self, value: Value) -> None:
        if value in self._slots:
            if parent := self._parents[value.node.function]:
                self._mark_slot(parent, self._slots[value])
            return
        self._mark(value.node)
        if region := self.private_region(value.node):
            self._mark(*(function.results[value.index] for function in region.producers))
            if isinstance(region, Loop):
                self._mark_slot(region, value.index)

    def _mark_slot(self, region: Region, slot: int) -> None:
        self._mark(region.node.inputs[region.selectors + slot])
        self._mark(*(function.params[slot] for function in region.functions))
        if isinstance(region, Loop):
            self._mark(region.body.results[slot], region.node.outputs[slot])
