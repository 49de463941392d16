"""The ``form-tpu-clusters`` pass."""

import re
from collections import defaultdict
from dataclasses import dataclass

from tfx_passes.analysis.effects import Effects
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Builder, Call, Cloner, Function, Module, Node, ancestors, region_of
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.passes.tpu import marks
from tfx_passes.passes.tpu.marks import Cluster
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass


@dataclass(frozen=True)
class FormTpuClusters(Pass):
    """Move the ops of each TPU cluster into one function.

        x = replicated_input(x0, x1)            x = replicated_input(x0, x1)
        a = exp(x)        [cluster c]     ->    b = call c(x, h)    [cluster c]
        h = host_op()                           y0, y1 = replicated_output(b)
        b = a + h         [cluster c]
        y0, y1 = replicated_output(b)

    Members are the ops marked `_replication_info` or `_tpu_replicate`. The call takes over their
    mark and compile device type, and waits for the cluster's `TPUReplicateMetadata`. Other ops end
    up before or after it; one that would have to do both is an error, as is missing or
    conflicting metadata.
    """

    name = "form-tpu-clusters"

    def run(self, module: Module, context: Context) -> None:
        enclosing: dict[Function, set[str]] = defaultdict(set)
        effects = Effects(module)
        for function in reversed(module.editable_functions()):
            for node in function.nodes:
                for callee in node.callees():
                    enclosing[callee] |= enclosing[function] | {marks.cluster_name(node) or ""}
            for cluster in marks.clusters_in(function, enclosing[function]):
                if _is_formed(cluster):
                    continue
                is_fetched = module.runs_on_demand(function)
                reason = _why_not(cluster)
                if is_fetched and not reason:
                    reason = _why_not_run_whole(cluster, effects)
                if reason:
                    context.declined(cluster.metadata, reason)
                    continue
                if is_fetched:
                    context.changed("nodes removed", _drop_unfetched_effects(cluster, effects))
                if cluster.members:
                    outline(cluster, effects)
                    context.changed("clusters formed")


def _is_formed(cluster: Cluster) -> bool:
    return len(cluster.members) == 1 and isinstance(region_of(cluster.members[0]), Call)


def _why_not(cluster: Cluster) -> str | None:
    if has_v1_control_flow(cluster.metadata.function):
        return "its function has TF1 control flow; run 'functionalize-control-flow' first"
    if pinned := [node for node in cluster.members if node.pinned]:
        return f"the model refers by name to its member {marks.describe(pinned)}"
    return None


def _fetches(graph: Function) -> list[Node]:
    return [*graph.exit.predecessors(), *(node for node in graph.nodes if node.pinned)]


def _why_not_run_whole(cluster: Cluster, effects: Effects) -> str | None:
    """At the top level an effect runs only if a fetch waits for it, but a call runs them all."""
    graph = cluster.metadata.function
    writers = [node for node in cluster.members if effects.of(node).must_run]
    # Bit 0: the node needs the cluster. Each further bit: it waits for one of the writers.
    needs = defaultdict(int, dict.fromkeys(cluster.members, 1))
    for bit, node in enumerate(writers, 1):
        needs[node] |= 1 << bit
    for node in graph.sorted_nodes():
        for before in node.predecessors():
            needs[node] |= needs[before]
    examples = {needs[node]: node for node in _fetches(graph) if needs[node]}
    if len(examples) < 2:
        return None
    return (
        f"{marks.describe(examples.values())} wait for different effects of the cluster, and one "
        "call would run them all; make each of them wait for all"
    )


def _drop_unfetched_effects(cluster: Cluster, effects: Effects) -> int:
    graph = cluster.metadata.function
    needed = ancestors(_fetches(graph))
    dropped = {n for n in cluster.members if n not in needed and effects.of(n).must_run}
    for node in graph.sorted_nodes():
        if not dropped.isdisjoint(node.predecessors()):
            dropped.add(node)
    for node in dropped:
        node.erase()
    cluster.members = [node for node in cluster.members if node not in dropped]
    return len(dropped)


def outline(cluster: Cluster, effects: Effects) -> Node:
    """Replace the members by one call, which becomes the only member."""
    _move_outsiders(cluster, effects)
    outer, members = cluster.metadata.function, dict.fromkeys(cluster.members)
    operands = dict.fromkeys(v for node in members for v in node.inputs if v.node not in members)
    results = [v for node in members for v in node.outputs if not members.keys() >= v.users.keys()]
    before = [other for node in members for other in node.controls if other not in members]
    after = [other for node in members for other in node.control_users if other not in members]
    roots = [
        node
        for node in members
        if effects.of(node).is_ordered or not members.keys() >= node.control_users.keys()
    ]
    for node in members:
        for other in [other for other in node.controls if other not in members]:
            node.remove_control(other)

    function = Function(re.sub(r"\W", "_", cluster.name, flags=re.ASCII) + "_computation")
    cloner = Cloner(function, {value: function.add_param_like(value) for value in operands})
    for copy in cloner.clone(members):
        for key in marks.MEMBERSHIP:
            copy.attrs.pop(key, None)
    function.exit.set_inputs(map(cloner.value, results))
    function.exit.add_controls(map(cloner.node, roots))

    call = Builder(outer, function.name, controls=[cluster.metadata, *before]).call(
        function, list(operands)
    )
    call.attrs.update(cluster.membership)
    for old, new in zip(results, call.outputs, strict=True):
        new.handle_data = old.handle_data
        old.replace_uses(new)
    for node in after:
        node.add_controls([call])
    for node in members:
        node.erase()
    cluster.members = [call]
    return call


def _move_outsiders(cluster: Cluster, effects: Effects) -> None:
    """See to it that no other node both follows a member and precedes one."""
    members = set(cluster.members)
    earlier = ancestors(members)
    came_from: dict[Node, Node] = {}
    for node in cluster.metadata.function.sorted_nodes():
        if node in members or node not in earlier:
            continue
        waits = [b for b in node.predecessors() if b in members or b in came_from]
        if not waits:
            continue
        takes_value = not set(waits).isdisjoint(value.node for value in node.inputs)
        if takes_value or not (node.op in marks.BOUNDARY_OPS or effects.of(node).is_pure):
            came_from[node] = waits[0]
            continue
        # It only passes an order on, so its successors can wait in its place.
        for user in [*node.control_users, *(u for value in node.outputs for u in value.users)]:
            user.add_controls(waits)
        for before in waits:
            node.remove_control(before)
    for member in cluster.members:
        for before in member.predecessors():
            if before in came_from:
                path = [member, before]
                while path[-1] in came_from:
                    path.append(came_from[path[-1]])
                raise RefusedError(
                    f"the cluster {cluster.name!r} in {member.function.name!r} is on a cycle: "
                    f"{' -> '.join(repr(node.name) for node in reversed(path))} leaves it and "
                    "comes back; put the ops between into the cluster, with outside compilation "
                    "if they must run on the host"
                )
