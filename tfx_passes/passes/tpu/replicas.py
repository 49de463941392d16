"""Running every replica of a cluster on one device."""

from collections.abc import Iterable

import tensorflow as tf

from tfx_passes.analysis.effects import Effects
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Builder, Call, Cloner, Node, region_of
from tfx_passes.ir.module import callees_first
from tfx_passes.passes.cleanup.inline import why_not_inlined
from tfx_passes.passes.tpu import marks
from tfx_passes.passes.tpu.marks import Cluster, inline_member

SUM = "CrossReplicaSum"
REPLICA_ID = "XlaReplicaId"


def spans_replicas(op: str) -> bool:
    return op in (SUM, REPLICA_ID, "AllToAll", "XlaAllReduce") or op.startswith("Collective")


def replica_groups(node: Node) -> list[list[int]] | None:
    """The replicas that a CrossReplicaSum adds up together, if they are known."""
    groups = node.inputs[1].constant()
    return None if groups is None or len(groups.shape) != 2 else groups.numpy().tolist()


def varying_nodes(members: Iterable[Node], effects: Effects) -> set[Node]:
    """Those of the ``members``, given in order, that do not do the same in every replica."""
    varying: set[Node] = set()
    for node in members:
        if node.op == SUM:
            varies = len(replica_groups(node) or ()) != 1
        else:
            effect = effects.of(node)
            varies = (
                effect.varies
                or (effect.opaque and not effect.escapes)
                or any(spans_replicas(inner.op) for inner in _with_callees(node))
                or any(value.node in varying or differs(value.node) for value in node.inputs)
            )
        if varies:
            varying.add(node)
    return varying


def _with_callees(node: Node) -> list[Node]:
    return [node, *(inner for f in callees_first(node.callees()) for inner in f.nodes)]


def differs(node: Node) -> bool:
    """Whether ``node`` hands the replicas different values."""
    if node.op != marks.REPLICATED_INPUT or marks.SAME_IN_REPLICAS in node.attrs:
        return False
    return len({value.source() for value in node.inputs}) > 1


def unroll_replicas(cluster: Cluster, effects: Effects) -> None:
    """Copy for each replica what differs between them. The members themselves are replica 0.

    What every replica computes alike is computed once. That covers the update of a variable of
    which each replica has a copy, after a sum of the gradients.
    """
    function = cluster.metadata.function
    inside = _inline_calls(cluster, effects)
    members = [node for node in function.sorted_nodes() if node in inside]
    varying = varying_nodes(members, effects)
    for node in members:
        if reason := _why_not(node, node in varying, cluster.replicas, effects):
            raise RefusedError(
                f"strip-tpu: cannot run the {cluster.replicas} replicas of the cluster "
                f"{cluster.name!r} on one device: {marks.describe([node])} {reason}; "
                "trace the model with one replica"
            )

    entries = [v for node in members for v in node.inputs if differs(v.node)]
    cloners = [
        Cloner(function, {v: v.node.inputs[replica] for v in entries}, f"replica_{replica}/")
        for replica in range(cluster.replicas)
    ]
    copied = [node for node in members if node in varying]
    followers = [(node, user) for node in copied for user in node.control_users]
    for node in copied:
        node.add_controls(value.node for value in node.inputs if differs(value.node))
    for cloner in cloners[1:]:
        cloner.clone(copied)
    for node, user in followers:
        if user not in varying:
            user.add_controls(cloner.node(node) for cloner in cloners)
    for node in members:
        _join_replicas(node, cloners)
        node.set_inputs(map(cloners[0].value, node.inputs))


def _join_replicas(node: Node, cloners: list[Cloner]) -> None:
    """Connect the copies of ``node`` to what gathers from all replicas."""
    for value in node.outputs:
        for user in [user for user in value.users if user.op == marks.REPLICATED_OUTPUT]:
            copies = [cloner.value(value) for cloner in cloners]
            user.become("IdentityN", copies, {"T": (value.dtype,) * len(copies)})
    if node.op == REPLICA_ID:
        for replica, cloner in enumerate(cloners):
            copy = cloner.node(node)
            copy.become("Identity", [Builder.replacing(copy).constant(replica)], {"T": tf.int32})
    elif node.op == SUM:
        terms = [cloner.value(node.inputs[0]) for cloner in cloners]
        for group in replica_groups(node) or ():
            for copy in dict.fromkeys(cloners[replica].node(node) for replica in group):
                attrs = {"N": len(group), "T": node.output.dtype}
                copy.become("AddN", [terms[replica] for replica in group], attrs)


def _inline_calls(cluster: Cluster, effects: Effects) -> set[Node]:
    """Lay open the calls among the members, and return all members."""
    function, members, pending = cluster.metadata.function, set(), list(cluster.members)
    while pending:
        node = pending.pop()
        call = region_of(node)
        if isinstance(call, Call) and not why_not_inlined(call, force=True):
            pending += inline_member(node, call.callee, effects)
        if node in function.nodes:
            members.add(node)
    return members


def _why_not(node: Node, varies: bool, replicas: int, effects: Effects) -> str | None:
    if node.op == SUM:
        named = sorted(replica for group in replica_groups(node) or () for replica in group)
        return None if named == list(range(replicas)) else "has no constant groups of all replicas"
    for inner in _with_callees(node) if node.op != REPLICA_ID else ():
        if spans_replicas(inner.op):
            return f"needs the other replicas for a {inner.op}"
    effect = effects.of(node)
    if any(not differs(root.node) for root in effect.escapes):
        return "uses a resource that all replicas share"
    if varies and any(not differs(root.node) for root in effect.writes):
        return "writes a different value in each replica to one variable"
    return None
