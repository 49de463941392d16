"""Following a value into the calls, branches and loops that it is passed to."""

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.ir import Loop, Node, Region, Value, region_of


def final_uses(start: Value, calls: CallGraph) -> list[Node]:
    """The ops that get the value, at any depth."""
    found, pending = [], [start]
    while pending:
        value = pending.pop()
        for node in value.users:
            region, owner = region_of(node), calls.parent(node.function)
            slots = [slot for slot, v in enumerate(region.operands if region else ()) if v is value]
            if node.op == "Identity":
                pending.append(node.output)
            elif region and calls.is_private(region) and _stays_in(region, slots):
                pending += [f.params[slot] for f in region.functions for slot in slots]
                pending += [node.outputs[slot] for slot in slots if isinstance(region, Loop)]
            elif not (node is node.function.exit and _is_carried_on(value, owner)):
                found.append(node)
    return found


def _stays_in(region: Region, slots: list[int]) -> bool:
    return not isinstance(region, Loop) or all(map(region.is_invariant, slots))


def _is_carried_on(result: Value, owner: Region | None) -> bool:
    slots = [slot for slot, value in enumerate(result.node.function.results) if value is result]
    return isinstance(owner, Loop) and _stays_in(owner, slots)
