"""Making each stage of a TPU step a cluster of its own."""

from collections import defaultdict

from controlflow.pipelining.program import Program
from controlflow.pipelining.schedule import Schedule
from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Builder, Function, Node, Value
from tfx_passes.passes.tpu import marks
from tfx_passes.passes.tpu.marks import Cluster
from tfx_passes.passes.tpu.replicas import varying_nodes


def separate_stages(program: Program, schedule: Schedule) -> None:
    """Leave only values between the stages that a loop can carry."""
    stage = schedule.stage
    for node in program.nodes:
        if _is_cluster_exit(node) and node.inputs[0].node in stage:
            stage[node] = stage[node.inputs[0].node]
    _repeat_free_nodes(program, stage)
    varying = varying_nodes((n for n in program.nodes if n in program.clusters), Effects())
    after: dict[Node, list[Node]] = defaultdict(list)
    for node in [node for node in program.nodes if node in program.clusters]:
        cluster = program.clusters[node]
        for value in node.outputs:
            users: dict[int, list[Node]] = defaultdict(list)
            for user in value.users:
                if program.clusters.get(user) is cluster and stage[user] != stage[node]:
                    users[stage[user]].append(user)
            if not users:
                continue
            inner, leaving = _leave(value, cluster)
            after[node] += [inner, leaving]
            program.clusters[inner], stage[inner], stage[leaving] = (
                cluster,
                stage[node],
                stage[node],
            )
            for later, group in users.items():
                entering, inner = _enter(leaving, is_uniform=node not in varying)
                after[node] += [entering, inner]
                program.clusters[inner], stage[inner], stage[entering] = cluster, later, later
                _redirect(group, value, inner.output)
    program.nodes = [new for node in program.nodes for new in (node, *after[node])]


def _is_cluster_exit(node: Node) -> bool:
    return node.op == marks.REPLICATED_OUTPUT or node.op.startswith("TPUPartitionedOutput")


def _is_free(node: Node) -> bool:
    """Whether a stage had better have its own copy of ``node`` than be handed its result."""
    is_entry = node.op == marks.REPLICATED_INPUT or node.op.startswith("TPUPartitionedInput")
    return node.op == "Const" or is_entry or marks.INPUT_IDENTITY in node.attrs


def _repeat_free_nodes(program: Program, stage: dict[Node, int]) -> None:
    nodes, test = [], set(program.test)
    for node in reversed(program.nodes):
        users: dict[int, list[Node]] = defaultdict(list)
        for user in node.output.users if _is_free(node) and node not in test else ():
            users[stage[user]].append(user)
        for later, group in users.items():
            nodes.append(copy := program.copy_of(node))
            stage[copy] = later
            _redirect(group, node.output, copy.output)
        if users:
            node.erase()
            del stage[node]
        else:
            nodes.append(node)
    program.nodes = nodes[::-1]


def _redirect(users: list[Node], old: Value, new: Value) -> None:
    for user in users:
        user.set_inputs(new if value is old else value for value in user.inputs)


def _leave(value: Value, cluster: Cluster) -> tuple[Node, Node]:
    builder = Builder(value.node.function, value.node.name)
    inner = builder.identity(value)
    inner.node.attrs[marks.OUTPUT_IDENTITY] = True
    leaving = builder.node(marks.REPLICATED_OUTPUT, inner, num_replicas=cluster.replicas)
    for output in leaving.outputs:
        output.shape, output.handle_data = value.shape, value.handle_data
    return inner.node, leaving


def _enter(leaving: Node, is_uniform: bool) -> tuple[Node, Node]:
    builder = Builder(leaving.function, leaving.name)
    entering = builder.op(marks.REPLICATED_INPUT, leaving.outputs)
    entering.shape, entering.handle_data = leaving.outputs[0].shape, leaving.outputs[0].handle_data
    if is_uniform and len(leaving.outputs) > 1:
        entering.node.attrs[marks.SAME_IN_REPLICAS] = True
    inner = builder.identity(entering)
    inner.node.attrs[marks.INPUT_IDENTITY] = True
    return entering.node, inner.node


def new_cluster(original: Cluster, name: str, members: list[Node], function: Function) -> Cluster:
    """Make ``members`` a cluster like ``original``, with metadata of its own."""
    label, builder = name.encode(), Builder(function, name)
    pivot = builder.barrier([])
    pivot.attrs[marks.PIVOT] = label
    metadata = function.add_node(
        marks.METADATA, [], [], original.metadata.attrs, f"{name}/metadata"
    )
    metadata.add_controls([pivot])
    for node in members:
        node.attrs.update(original.membership)
    for node in (metadata, *members):
        node.attrs.update({key: label for key in marks.CLUSTER_NAMES if key in node.attrs})
    builder.controls = [metadata]
    builder.node(marks.COMPILATION_RESULT).attrs[marks.COMPILATION_STATUS] = label
    return Cluster(name, metadata, members)
