"""Following a tensor backwards, into and out of calls, branches and loops."""

import functools

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.effects import forwarded_handle
from tfx_passes.ir import Function, Loop, Module, Value, region_of
from tfx_passes.ir.core import PARAM


class Sources:
    """Where the parameters of functions and the outputs of regions come from."""

    def __init__(self, module: Module) -> None:
        self.calls = CallGraph(module)
        self._slots = functools.cache(_slots)

    def of(self, value: Value) -> list[Value | None]:
        """What ``value`` can be, one boundary further back. None stands for anything else."""
        node = value.node
        if node.op == PARAM:
            return self._arguments(value)
        region = region_of(node)
        if isinstance(region, Loop):
            return [_unchanged_operand(region, value.index)]
        return [function.results[value.index] for function in region.producers] if region else []

    def _arguments(self, param: Value) -> list[Value | None]:
        function = param.node.function
        slot, sites = self._slots(function)[param], self.calls.sites[function]
        is_open = not sites or function.sealed or function in self.calls.module.exported
        found: list[Value | None] = [None] if is_open else []
        for region in map(region_of, sites):
            if isinstance(region, Loop):
                found.append(_unchanged_operand(region, slot))
            else:
                found.append(region.node.inputs[region.selectors + slot] if region else None)
        return found


def _slots(function: Function) -> dict[Value, int]:
    return {param: slot for slot, param in enumerate(function.params)}


def _unchanged_operand(loop: Loop, slot: int) -> Value | None:
    return loop.forwarded_operand(slot) or forwarded_handle(loop, slot)
