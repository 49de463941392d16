"""From the ops that compile and execute a program back to a cluster, for ``strip-tpu``."""

import tensorflow as tf

from tfx_passes.errors import RefusedError
from tfx_passes.ir import Builder, Function, Node, Value
from tfx_passes.passes.tpu import marks
from tfx_passes.passes.tpu.compile_metadata import CompileMetadata


def restore_cluster(compilation: Node, name: str) -> None:
    function: Function = compilation.attrs["function"]
    metadata = CompileMetadata.FromString(compilation.attrs["metadata"])
    status, key, *rest = compilation.outputs
    executes = sorted(key.users, key=lambda node: (len(node.device), node.device))
    is_plain = len(rest) == 1 and not rest[0].users and len(executes) == metadata.num_replicas
    if not (is_plain and all(node.op in marks.EXECUTES for node in executes)):
        raise RefusedError(
            f"strip-tpu: the program of {marks.describe([compilation])} does not have one execute "
            "op for each replica; strip the model from before it was compiled"
        )
    first, membership = executes[0], {marks.CLUSTER_NAMES[0]: name.encode()}
    waits = [compilation, *(before for node in executes for before in node.controls)]
    builder = Builder(compilation.function, name, controls=waits)
    updates = dict(
        zip(first.attrs.get(marks.READS, ()), first.attrs.get(marks.UPDATES, ()), strict=True)
    )
    columns = [
        list(column) for column in zip(*(node.inputs[:-1] for node in executes), strict=True)
    ]
    operands = []
    for slot, (copies, argument) in enumerate(zip(columns, metadata.args, strict=False)):
        if slot in updates:
            dtype = function.params[slot].dtype
            reads = {v: builder.op("ReadVariableOp", v, dtype=dtype) for v in dict.fromkeys(copies)}
            copies = [reads[handle] for handle in copies]
        operands.append(_replicated(builder, copies, argument.is_same_data_across_replicas))
    operands += compilation.inputs[compilation.attrs["NumDynamicShapes"] :]
    builder.controls.append(builder.node(marks.METADATA, num_replicas=len(executes), **membership))
    call = builder.call(function, operands)
    call.attrs.update(membership)
    after = Builder(compilation.function, name, controls=[call])
    results = [
        after.node(marks.REPLICATED_OUTPUT, value, num_replicas=len(executes)).outputs
        for value in call.outputs
    ]
    writes = []
    for slot, update in updates.items():
        for handle in dict.fromkeys(columns[slot]) if update >= 0 else ():
            value = results[update][columns[slot].index(handle)]
            writes.append(after.node("AssignVariableOp", handle, value))
    returned = [copies for number, copies in enumerate(results) if number not in updates.values()]
    after.controls = [after.barrier(writes)]
    for replica, node in enumerate(executes):
        node.device = ""
        node.add_controls(after.controls)
        node.replace_with([after.identity(copies[replica]) for copies in returned])
    status.replace_uses(Builder(compilation.function, name).constant(b"", tf.string))
    compilation.retire()


def _replicated(builder: Builder, copies: list[Value], is_same: bool) -> Value:
    if len(set(copies)) == 1:
        return copies[0]
    value = builder.op(
        marks.REPLICATED_INPUT, copies, **{marks.SAME_IN_REPLICAS: True} if is_same else {}
    )
    value.handle_data = copies[0].handle_data
    return value
