"""One order of a function's nodes, among all that its edges allow."""

import heapq
from collections.abc import Collection, Iterable, Mapping
from itertools import combinations

from tfx_passes.analysis.effects import Effects, is_handle
from tfx_passes.ir import Function, Module, Node, ancestors
from tfx_passes.passes.cleanup.keep_signatures import fetched_nodes

# A stored model's top-level graph never runs as a whole: each way to call it is a lane, which
# runs what its fetches wait for. A node's lanes are a bit mask, and a function has none.
Lanes = Mapping[Node, int]


def lanes_of(fetches: Iterable[Iterable[Node]]) -> dict[Node, int]:
    lanes: dict[Node, int] = {}
    for lane, fetched in enumerate(fetches):
        for node in ancestors(fetched):
            lanes[node] = lanes.get(node, 0) | 1 << lane
    return lanes


def signature_lanes(module: Module) -> Lanes:
    return lanes_of(fetched_nodes(module, signature) for signature in module.signatures.values())


def covers(outer: int, inner: int) -> bool:
    """Whether a node with the lanes ``outer`` runs whenever one with ``inner`` does."""
    return outer & inner == inner


def can_be_ordered(nodes: Iterable[Node], lanes: Lanes) -> bool:
    """Whether those that run together can be chained without any lane running more than before."""
    masks = {lanes[node] for node in nodes if node in lanes}
    return all(not a & b or covers(a, b) or covers(b, a) for a, b in combinations(masks, 2))


def schedule(
    function: Function, effects: Effects, lanes: Lanes, late: Collection[Node] = ()
) -> list[Node]:
    """Where the edges leave a choice: shared work first, reads before writes, ``late`` last."""
    nodes = list(function.nodes)
    successors: dict[Node, list[Node]] = {node: [] for node in nodes}
    waiting, keys = {}, {}
    for position, node in enumerate(nodes):
        before = [other for other in node.predecessors() if other in successors]
        for other in before:
            successors[other].append(node)
        waiting[node] = len(before)
        writes = any(map(is_handle, node.inputs)) and bool(effects.of(node).writes)
        keys[node] = (-lanes.get(node, 0).bit_count(), node in late, writes, position)
    ready = [keys[node] for node in nodes if not waiting[node]]
    heapq.heapify(ready)
    order = []
    while ready:
        order.append(nodes[heapq.heappop(ready)[-1]])
        for node in successors[order[-1]]:
            waiting[node] -= 1
            if not waiting[node]:
                heapq.heappush(ready, keys[node])
    return order
