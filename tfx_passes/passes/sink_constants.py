"""The ``sink-constants`` pass."""

from __future__ import annotations

from dataclasses import dataclass

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.base import Context, Pass, structured_functions
from tfx_passes.ir import Builder, Loop, Module, Region, regions_in


@dataclass(frozen=True)
class SinkConstants(Pass):
    """Put constants inside the calls, branches and loops that use them.

        w = const; while (h, w): h @ w    ->    while (h): w = const; h @ w

    Converters fuse and fold only what is constant where it is used, and TFLite computes
    `relu(x @ w)` wrongly when `w` is not. A constant used in several functions is stored once
    for each.
    """

    name = "sink-constants"

    def run(self, module: Module, context: Context) -> None:
        calls = CallGraph(module)
        for function in reversed(structured_functions(module, context)):
            for region in regions_in(function):
                if calls.is_private(region):
                    for slot in range(len(region.operands)):
                        context.changed("constants sunk", _sink(region, slot))


def _sink(region: Region, slot: int) -> int:
    operand = region.node.inputs[region.selectors + slot]
    tensor = operand.constant()
    if tensor is None or (isinstance(region, Loop) and not region.is_invariant(slot)):
        return 0
    sunk = 0
    for function in region.functions:
        param = function.params[slot]
        is_carried = isinstance(region, Loop) and function is region.body
        if is_carried:  # The slot has to stay visibly invariant.
            carrier = function.results[slot]
            is_private = carrier is param or (
                carrier.node.inputs == [param] and list(carrier.users) == [function.exit]
            )
            readers = param.users.keys() - {function.exit, carrier.node}
            if is_private and not readers and function.results.count(carrier) == 1:
                continue
        elif not param.users:
            continue
        constant = Builder(function).constant(tensor)
        constant.node.name = operand.source().node.name
        param.replace_uses(constant)
        if is_carried:
            function.exit.add_controls([function.results[slot].node])
            function.exit.set_input(slot, param)
        sunk += 1
    return sunk
