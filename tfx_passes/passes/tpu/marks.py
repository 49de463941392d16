"""The attributes and ops with which a graph is marked for a TPU, and the clusters they describe."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from tfx_passes.analysis.effects import Effects
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Function, Node
from tfx_passes.passes.cleanup.inline import inline_function

# The first is the older spelling, which implies the device type.
CLUSTER_NAMES = ("_tpu_replicate", "_replication_info")
DEVICE_TYPE = "_xla_compile_device_type"
MEMBERSHIP = (*CLUSTER_NAMES, DEVICE_TYPE)
OUTSIDE_COMPILATION = "_xla_outside_compilation"
COMPILATION_STATUS = "_tpu_compilation_status"
PIVOT = "_pivot_for_cluster"
INPUT_IDENTITY = "_tpu_input_identity"
OUTPUT_IDENTITY = "_tpu_output_identity"
# On a TPUReplicatedInput whose operands are known to be equal.
SAME_IN_REPLICAS = "_same_in_replicas"

# The pipeline stage of an op: TensorFlow's attribute, and that of `controlflow.stage`.
EMBEDDING_STAGE = "_embedding_pipelining"
STAGE = "_pipeline_stage"

_INHERITED = (*MEMBERSHIP, OUTSIDE_COMPILATION, EMBEDDING_STAGE, STAGE)

METADATA = "TPUReplicateMetadata"
COMPILATION_RESULT = "TPUCompilationResult"
REPLICATED_INPUT = "TPUReplicatedInput"
REPLICATED_OUTPUT = "TPUReplicatedOutput"
COMPILE = "TPUCompile"
EXECUTES = ("TPUExecute", "TPUExecuteAndUpdateVariables")
# On an execute op: the arguments that are variables, and the result that updates each, or -1.
READS, UPDATES = "device_var_reads_indices", "device_var_updates_indices"
PRODUCER = "_producer_name"
# They stand around a cluster, and are never members of it.
BOUNDARY_OPS = frozenset({METADATA, COMPILATION_RESULT, REPLICATED_INPUT, REPLICATED_OUTPUT})


@dataclass(eq=False)
class Cluster:
    """The ops of one function that are compiled together."""

    name: str
    metadata: Node
    members: list[Node] = field(default_factory=list)

    @property
    def replicas(self) -> int:
        return int(self.metadata.attrs["num_replicas"])

    @property
    def membership(self) -> dict[str, Any]:
        """The attributes that make a node a member."""
        spellings = {key for node in self.members for key in CLUSTER_NAMES if key in node.attrs}
        names = dict.fromkeys(sorted(spellings), self.name.encode())
        return names | {DEVICE_TYPE: _device_type(self.members[0])}


def cluster_name(node: Node) -> str | None:
    names = {node.attrs[key] for key in CLUSTER_NAMES if node.attrs.get(key)}
    if len(names) > 1 or not all(isinstance(name, bytes) for name in names):
        raise RefusedError(
            f"{describe([node])} has conflicting cluster marks; give it one cluster's name"
        )
    return names.pop().decode(errors="replace") if names else None


def clusters_in(function: Function, enclosing: Collection[str] = ()) -> list[Cluster]:
    """The clusters that have members, or an error that says what is wrong with their marks.

    Ops in a function that a cluster calls may repeat the names in ``enclosing``.
    """
    metadata: dict[str, list[Node]] = {}
    members: dict[str, list[Node]] = {}
    for node in function.nodes:
        name = cluster_name(node)
        if name and node.op == METADATA:
            metadata.setdefault(name, []).append(node)
        elif name and name not in enclosing and node.op not in BOUNDARY_OPS:
            members.setdefault(name, []).append(node)
    clusters = []
    for name, nodes in members.items():
        if name not in metadata:
            raise RefusedError(
                f"the cluster {name!r} of {describe(nodes)} has no {METADATA}; "
                "add one with the same cluster name, or run 'strip-tpu'"
            )
        if len(metadata[name]) > 1:
            raise RefusedError(
                f"the cluster {name!r} has conflicting metadata: {describe(metadata[name])}; "
                "keep one"
            )
        clusters.append(Cluster(name, metadata[name][0], nodes))
        _check_device_types(clusters[-1])
        _check_replicas(clusters[-1])
    return clusters


def inline_member(node: Node, callee: Function, effects: Effects) -> list[Node]:
    """Replace ``node`` by a copy of ``callee`` that is in the same cluster and stage; return it."""
    nodes, count = node.function.nodes, len(node.function.nodes)
    inherited = {k: v for k, v in node.attrs.items() if k in _INHERITED}
    inline_function(node, callee, list(node.inputs), effects)
    added = list(itertools.islice(reversed(nodes), len(nodes) - count + (node not in nodes)))
    for copy in [*added, node]:
        copy.attrs.update(inherited)
    return added


def describe(nodes: Collection[Node]) -> str:
    """The first few of some nodes of one function, for a message."""
    names = [repr(node.name) for node in nodes]
    more = f" and {len(names) - 5} more" if names[5:] else ""
    return f"{', '.join(names[:5])}{more} in {next(iter(nodes)).function.name!r}"


def _device_type(node: Node) -> bytes | None:
    return node.attrs.get(DEVICE_TYPE) or (b"TPU" if CLUSTER_NAMES[0] in node.attrs else None)


def _check_device_types(cluster: Cluster) -> None:
    examples = {_device_type(node): node for node in reversed(cluster.members)}
    if None in examples:
        raise RefusedError(
            f"{describe([examples[None]])} is in the cluster {cluster.name!r}, but its "
            f"{DEVICE_TYPE} is missing; set it to 'TPU'"
        )
    if len(examples) > 1:
        raise RefusedError(
            f"the cluster {cluster.name!r} has conflicting values of {DEVICE_TYPE} on "
            f"{describe(examples.values())}; give its members the same one"
        )


def _check_replicas(cluster: Cluster) -> None:
    for member in cluster.members:
        counts = {
            value.node: len(value.node.inputs)
            for value in member.inputs
            if value.node.op == REPLICATED_INPUT
            and not (value.node.attrs["is_packed"] and len(value.node.inputs) == 1)
        }
        users = (user for value in member.outputs for user in value.users)
        counts |= {user: len(user.outputs) for user in users if user.op == REPLICATED_OUTPUT}
        for node, count in counts.items():
            if count != cluster.replicas:
                raise RefusedError(
                    f"{describe([node])} is for {count} replicas, which conflicts with the "
                    f"{cluster.replicas} of {cluster.metadata.name!r}; make them agree"
                )
