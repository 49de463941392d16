"""The ``strip-tpu`` pass."""

import re
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfx_passes.analysis.effects import Effects
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Function, Module, Node, Tensor
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.passes.tpu import marks, replicas
from tfx_passes.passes.tpu.marks import Cluster
from tfx_passes.passes.tpu.unbuild import restore_cluster
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass

_TPU_ATTRS = frozenset({
    *marks.CLUSTER_NAMES, marks.COMPILATION_STATUS, marks.PIVOT, marks.INPUT_IDENTITY,
    marks.OUTPUT_IDENTITY, marks.OUTSIDE_COMPILATION, marks.EMBEDDING_STAGE,
    "_xla_map_outside_compilation", "_XlaSharding", "_XlaShardingV2", "_composite_device",
})  # fmt: skip
_TPU_DEVICE = re.compile(r"(^|[/:])(TPU|TPU_SYSTEM|TPU_REPLICATED_CORE|COMPOSITE)(:|$)", re.I)

# They set a TPU up or report on it. Their results, if they have any, become these.
_ADMINISTRATION: dict[str, Any] = {
    marks.METADATA: None,
    marks.COMPILATION_RESULT: b"",  # An empty message: no error.
    "TPUCompileSucceededAssert": None,
    "ConfigureDistributedTPU": b"",
    "ConfigureTPUEmbedding": None,
    "ShutdownDistributedTPU": None,
    "ShutdownTPUSystem": True,
    "TPUOrdinalSelector": [0],
    replicas.REPLICA_ID: 0,
}
_ONLY_ON_TPU = re.compile(
    r"\w*(TPU|SparseCore|WithPhysicalReplica)\w*|(In|Out)feed\w+|Prelinearize\w*|AllToAll"
    r"|CollectivePermute|CrossReplicaSum|ConvertToCooTensor|GlobalIterId|\w*Xla(Split|Concat)ND"
    r"|Xla(Sparse\w+|Spmd\w+|HostCompute|SendToHost|RecvFromHost|AllReduce|ReduceScatter)"
)


@dataclass(frozen=True)
class StripTpu(Pass):
    """Make a graph that was written for a TPU run on a CPU.

        x = replicated_input(a)
        y = exp(x)    [cluster c, on TPU:0]    ->    b = exp(a)
        b = replicated_output(y)

    Cluster marks, sharding, TPU devices and the ops that configure a TPU go, and a
    `TPUPartitionedCall` or a compiled program becomes a plain call.
    Every replica is run, and `CrossReplicaSum` adds
    them up. `_embedding_pipelining` marks become those of `controlflow.stage`. An op that only a
    TPU can run is an error, as are replicas that write different values to one variable.
    """

    name = "strip-tpu"

    def run(self, module: Module, context: Context) -> None:
        compilations = [n for f in module.functions() for n in f.nodes if n.op == marks.COMPILE]
        for number, node in enumerate(compilations):
            restore_cluster(node, f"stripped_program_{number}")
            context.changed("programs turned into calls")
        # Callers first, so that what a replica calls is still as it was written.
        for function in reversed(module.functions()):
            for cluster in _replicated_clusters(function):
                replicas.unroll_replicas(cluster, Effects())
                context.changed("clusters run replica by replica")
        for function in module.functions():
            for node in list(function.nodes):
                context.changed("TPU ops replaced", _replace(node))
            for node in (*function.nodes, *(param.node for param in function.params)):
                context.changed("marks removed", _remove_marks(node.attrs))
                if _TPU_DEVICE.search(node.device):
                    node.device = ""
                    context.changed("devices cleared")
            context.changed("marks removed", _remove_marks(function.attrs))


def _replicated_clusters(function: Function) -> list[Cluster]:
    """The clusters with several replicas. One replica needs no metadata to be understood."""
    several = [n for n in function.nodes if n.op == marks.METADATA and n.attrs["num_replicas"] > 1]
    if not several:
        return []
    if has_v1_control_flow(function):
        raise RefusedError(
            f"strip-tpu: {marks.describe(several)} has several replicas, and the function has "
            "TF1 control flow; run 'functionalize-control-flow' first"
        )
    return [cluster for cluster in marks.clusters_in(function) if cluster.replicas > 1]


def _replace(node: Node) -> bool:
    """Turn a TPU op into one that a CPU runs. It keeps its name and its control edges."""
    if node.op in _ADMINISTRATION:
        _become_constant(node, _ADMINISTRATION[node.op])
    elif node.op == "TPUPartitionedCall":
        node.add_controls([node.inputs[-1].node])
        node.become("PartitionedCall", node.inputs[:-1], {"f": node.attrs["f"]})
    elif _passes_operand_on(node):
        dtype, count = node.inputs[0].dtype.base_dtype, len(node.outputs)
        node.add_controls(value.node for value in node.inputs[1:])
        if count == 1:
            node.become("Identity", node.inputs[:1], {"T": dtype})
        else:
            node.become("IdentityN", node.inputs[:1] * count, {"T": (dtype,) * count})
        for output in node.outputs:
            output.handle_data = node.inputs[0].handle_data
    elif node.op in (marks.REPLICATED_INPUT, marks.REPLICATED_OUTPUT):
        raise RefusedError(
            f"strip-tpu: {marks.describe([node])} is for several replicas, but belongs to no "
            f"cluster whose {marks.METADATA} says so; add the metadata"
        )
    elif _ONLY_ON_TPU.fullmatch(node.op):
        raise RefusedError(
            f"strip-tpu: the {node.op} node {marks.describe([node])} has no counterpart on a CPU; "
            "trace the model without it"
        )
    else:
        return False
    return True


def _become_constant(node: Node, value: Any) -> None:
    node.add_controls(operand.node for operand in node.inputs)
    if not node.outputs:
        node.become("NoOp", [], {})
        return
    tensor = Tensor.of(value, node.output.dtype)
    node.become("Const", [], {"value": tensor, "dtype": tensor.dtype})


def _passes_operand_on(node: Node) -> bool:
    """Whether, with the replicas unrolled, each result of a TPU op is its first operand."""
    if node.op == marks.REPLICATED_INPUT:
        return not (replicas.differs(node) and node.output.users)
    if node.op == marks.REPLICATED_OUTPUT:
        return len(node.outputs) == 1
    if node.op == replicas.SUM:
        return replicas.replica_groups(node) == [[0]]
    if node.op == "AllToAll":
        return bool(node.attrs["split_count"] == 1)
    if node.op.startswith(("TPUPartitionedInput", "TPUPartitionedOutput")):
        is_whole = node.attrs.get("partition_dim", -1) == -1
        is_whole &= all(parts == 1 for parts in node.attrs.get("partition_dims", ()))
        if node.inputs[0].dtype == tf.resource:  # A write would have to reach every copy.
            return is_whole and len(set(node.inputs)) == 1
        return bool(is_whole)
    return node.op == "XlaSharding"


def _remove_marks(attrs: dict[str, Any]) -> int:
    if marks.EMBEDDING_STAGE in attrs:
        attrs.setdefault(marks.STAGE, attrs[marks.EMBEDDING_STAGE])
    keys = [key for key in attrs if key in _TPU_ATTRS]
    if attrs.get(marks.DEVICE_TYPE) == b"TPU":
        keys.append(marks.DEVICE_TYPE)
    for key in keys:
        del attrs[key]
    return len(keys)
