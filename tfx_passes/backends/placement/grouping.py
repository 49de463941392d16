"""Gathering nodes into few connected groups, each of which can become one node without a cycle.

Give each node a stage: the most times that a path to it enters the candidates. A path that leaves
a stage's candidates never comes back to them, so their connected parts are safe groups. Counting
from the other end, with the groups as nodes, then joins parts that the first count kept apart.
Each round takes linear time.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from tfx_passes.ir import Node

Edge = tuple[int, int]
_MOST_ROUNDS = 6


def form_groups(nodes: Sequence[Node], kinds: Mapping[Node, Hashable]) -> list[list[Node]]:
    """Group those of ``nodes`` that have a kind, each kind apart.

    Edges between kinds must all lead one way: no chain of them may return to a kind.
    """
    number = {node: index for index, node in enumerate(nodes)}
    edges = {(number[a], number[b]) for b in nodes for a in b.predecessors() if a in number}
    kind_of = {number[node]: kind for node, kind in kinds.items()}
    attempts = []
    for first in (edges, _reversed(edges)):
        leaders = _contract(len(nodes), first, kind_of)
        groups = defaultdict(list)
        for node in (node for node in nodes if node in kinds):
            groups[leaders[number[node]]].append(node)
        attempts.append(list(groups.values()))
    return min(attempts, key=lambda groups: (count_crossings(groups), len(groups)))


def count_crossings(groups: Iterable[Iterable[Node]]) -> int:
    """How often a tensor enters a group, or leaves one for the nodes that are in none."""
    group_of = {node: index for index, group in enumerate(groups) for node in group}
    crossings = set()
    for node, index in group_of.items():
        entering = (value for value in node.inputs if group_of.get(value.node) != index)
        crossings |= {(value, index) for value in entering if not is_copied(value.node)}
        crossings |= {(v, -1) for v in node.outputs if not v.users.keys() <= group_of.keys()}
    return len(crossings)


def is_copied(node: Node) -> bool:
    """Whether ``node`` is a small constant, of which each group gets its own copy."""
    is_free = node.op == "Const" and not (node.pinned or node.controls or node.control_users)
    return is_free and node.attrs["value"].is_small


def _reversed(edges: set[Edge]) -> set[Edge]:
    return {(b, a) for a, b in edges}


def _contract(count: int, edges: set[Edge], kinds: Mapping[int, Hashable]) -> list[int]:
    """The node that stands for each node's group."""
    leaders = list(range(count))

    def leader(node: int) -> int:
        while leaders[node] != node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for round_number in range(_MOST_ROUNDS):
        stages = _stages(edges, kinds)
        joined = [
            (a, b)
            for a, b in edges
            if a in kinds and b in kinds and (kinds[a], stages[a]) == (kinds[b], stages[b])
        ]
        if not joined and round_number:
            break
        for a, b in joined:
            leaders[leader(a)] = leader(b)
        edges = {(leader(b), leader(a)) for a, b in edges if leader(a) != leader(b)}
    return [leader(node) for node in range(count)]


def _stages(edges: set[Edge], candidates: Mapping[int, object]) -> dict[int, int]:
    successors, waiting = defaultdict(list), defaultdict[int, int](int)
    for a, b in edges:
        successors[a].append(b)
        waiting[b] += 1
    ready = [node for node in successors if not waiting[node]]
    # What starts outside the candidates holds nothing up.
    stages = {node: 0 if node in candidates else -1 for node in ready}
    while ready:
        a = ready.pop()
        for b in successors.get(a, ()):
            enters = b in candidates and a not in candidates
            stages[b] = max(stages.get(b, -1), stages[a] + enters)
            waiting[b] -= 1
            if not waiting[b]:
                ready.append(b)
    return stages
