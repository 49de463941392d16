"""Keeping other writers from coming between the read and the write of a decomposed update.

As kernels, ``group(v.assign_add(1), v.assign_add(2))`` adds three. Decomposed, both could read
before either writes. Any order is one that the kernels could have taken, so one is imposed.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from tfx_passes.analysis.aliases import Aliases
from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Function, Module, Node, Value
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.ops.state import writes_variables


def settle_races(module: Module, chosen: set[Node], aliases: Aliases) -> dict[Node, str]:
    """Order the writers that race with ``chosen``; return those of it for which that fails."""
    updates = {node for node in chosen if writes_variables(node.op)}
    if not updates:
        return {}
    effects = Effects(module)
    within: dict[Function, set[Node]] = {}
    edges: list[tuple[Node, Node]] = []
    declined: dict[Node, str] = {}
    for function in module.functions():
        holds = {
            node: ({node} & updates).union(*(within[callee] for callee in node.callees()))
            for node in function.nodes
        }
        within[function] = set().union(*holds.values())
        if not within[function] or module.is_wiring(function):
            continue
        for first, second, can_wait in _races(module, function, holds, effects, aliases):
            if can_wait:
                edges.append((first, second))
            else:
                reason = (
                    f"{first.name!r} and {second.name!r} may write one variable at the same time, "
                    "which is safe only while each is one op; order them with a control dependency"
                )
                declined |= dict.fromkeys(holds[first] | holds[second], reason)
    if updates - declined.keys():
        for first, second in edges:
            second.add_controls([first])
    return declined


def _races(
    module: Module,
    function: Function,
    holds: dict[Node, set[Node]],
    effects: Effects,
    aliases: Aliases,
) -> Iterator[tuple[Node, Node, bool]]:
    """Unordered pairs of writers, and whether the second can be made to wait for the first."""
    order = function.sorted_nodes()
    runs, together = _runs(module, function, order)
    # A node runs whenever its users do, so this order still has producers first.
    order.sort(key=lambda node: -runs[node].bit_count())
    editable = not has_v1_control_flow(function)
    writers: list[tuple[Node, frozenset[Value]]] = []
    follows: dict[Node, int] = {}  # Bit i: the node is, or waits for, writers[i].
    by_origin: dict[Hashable, int] = defaultdict(int)  # Bit i: writers[i] may write it.
    for node in order:
        mask = 0
        for before in node.predecessors():
            mask |= follows.get(before, 0)
        effect = effects.of(node)
        if written := effect.writes | effect.escapes:
            origins = frozenset().union(*map(aliases.origins, written))
            rivals = (1 << len(writers)) - 1 if None in origins else by_origin[None]
            for origin in origins:
                rivals |= by_origin[origin]
                by_origin[origin] |= 1 << len(writers)
            while rivals := rivals & ~mask:
                index = rivals.bit_length() - 1
                rivals ^= 1 << index
                other, theirs = writers[index]
                if (
                    (holds[node] or holds[other])
                    and any(aliases.may_be_same(a, b) for a in written for b in theirs)
                    and any(runs[node] & group and runs[other] & group for group in together)
                ):
                    # Waiting for a node makes it run, so it must be one that would anyway.
                    can_wait = editable and not runs[node] & ~runs[other]
                    yield other, node, can_wait
                    mask |= follows[other] if can_wait else 0
            mask |= 1 << len(writers)
            writers.append((node, written))
        follows[node] = mask


def _runs(
    module: Module, function: Function, order: list[Node]
) -> tuple[dict[Node, int], list[int]]:
    """For each node, a bit for each fetch that runs it; and the fetches that are made at once."""
    if not module.runs_on_demand(function):
        return dict.fromkeys(order, 1), [1]
    results = [value.node for value in function.results]
    fetches = [*results, *function.exit.controls]
    slots = [set(signature.outputs.values()) for signature in module.signatures.values()]
    together = [sum(1 << slot for slot in group) for group in slots or [set(range(len(fetches)))]]
    fetches += [node for node in order if node.pinned]
    together += [1 << index for index in range(len(fetches))]
    runs = dict.fromkeys(order, 0)
    for index, node in enumerate(fetches):
        runs[node] |= 1 << index
    for node in reversed(order):
        for before in node.predecessors():
            runs[before] |= runs[node]
    return runs, together
