"""The ``sink-constants`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfx_passes.ir import Builder, Loop, Node, Region, region_of
from tfx_passes.ir.regions import REGION_OPS
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import Rule, RulePass
from tfx_passes.rewriting.patterns import Op


@dataclass(frozen=True)
class SinkConstants(RulePass):
    """Put constants inside the calls, branches and loops that use them.

        w = const; while (h, w): h @ w    ->    while (h): w = const; h @ w

    Converters fuse and fold only what is constant where it is used, and TFLite computes
    `relu(x @ w)` wrongly when `w` is not. A large constant is still stored only once.
    """

    name = "sink-constants"
    callers_first = True

    def rules(self, context: Context) -> Iterator[Rule]:
        calls = context.calls

        def sink(node: Node, context: Context) -> int:
            region = region_of(node)
            if region is None or not calls.is_private(region):
                return 0
            return sum(_sink(region, slot) for slot in range(len(region.operands)))

        yield Rule(Op(REGION_OPS), sink, "constants sunk", if_protected="rewrite")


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
