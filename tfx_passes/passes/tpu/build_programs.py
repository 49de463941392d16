"""The ``build-tpu-programs`` pass."""

import functools
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfx_passes.analysis.constants import KnownValues
from tfx_passes.analysis.variables import may_alias
from tfx_passes.ir import Builder, Call, Module, Node, Value, region_of
from tfx_passes.ir.module import callees_first
from tfx_passes.passes.tpu import compile_metadata as proto
from tfx_passes.passes.tpu import marks
from tfx_passes.passes.tpu.marks import Cluster
from tfx_passes.passes.tpu.programs import Program, compile_time_params, program_of
from tfx_passes.passes.tpu.replicas import differs
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError
from tfx_passes.rewriting.passes import Pass, structured_functions

# Each of these needs the topology of real hardware, or a partitioner.
_UNSUPPORTED = ("device_assignment", "padding_map", "host_compute_core", "computation_shape")


@dataclass(frozen=True)
class BuildTpuPrograms(Pass):
    """Turn each formed TPU cluster into the ops that compile and execute it.

        y = call c(x, v)    [cluster c]    ->    status, key = tpu_compile(shape(x)) {c, metadata}
                                                 tpu_compile_succeeded_assert(status)
                                                 y = tpu_execute_and_update_variables(x, v, key)

    The program takes and returns the values of its variables, and each replica has an execute op.
    Only shapes that are not static are passed at run time. `producer` names who made the program.
    `strip-tpu` undoes this. It has not been run on a TPU; see [Pipelining](pipelining.md).
    """

    name = "build-tpu-programs"

    producer: str = "tfx-passes"

    def run(self, module: Module, context: Context) -> None:
        for function in structured_functions(module, context):
            has_metadata = any(node.op == marks.METADATA for node in function.nodes)
            for cluster in marks.clusters_in(function) if has_metadata else ():
                try:
                    _Compilation(cluster, context).build(self.producer)
                    context.changed("programs built")
                except DeclineError as reason:
                    context.declined(cluster.metadata, str(reason))


def _why_not(cluster: Cluster) -> str | None:
    attrs, (node, *others) = cluster.metadata.attrs, cluster.members
    if others or not isinstance(region_of(node), Call):
        return "its ops are not one call yet; run 'form-tpu-clusters' first"
    if cluster.membership[marks.DEVICE_TYPE] != b"TPU" or node.pinned:
        return "it is not meant for a TPU, or the model refers to its call by name"
    for key in filter(attrs.get, _UNSUPPORTED):
        return f"it has a {key}, which needs the hardware's topology; leave it to TensorFlow"
    neighbours = [v.node for v in node.inputs] + [u for v in node.outputs for u in v.users]
    is_partitioned = any(other.op.startswith("TPUPartitioned") for other in neighbours)
    if attrs["num_cores_per_replica"] > 1 or is_partitioned:
        return "it is split over several cores; leave it to TensorFlow"
    for inner in (n for function in callees_first(node.callees()) for n in function.nodes):
        if marks.OUTSIDE_COMPILATION in inner.attrs:
            return f"{inner.name!r} is to run on the host; move it out of the cluster"
    for value in (*node.inputs, *node.outputs):
        if value.dtype in (tf.string, tf.variant) or (
            value in node.outputs and value.dtype is tf.resource
        ):
            return f"{value.name!r} is a {value.dtype.name}, which a program cannot take or give"
    return None


class _Compilation:
    """Making one raises ``DeclineError``, and changes nothing."""

    def __init__(self, cluster: Cluster, context: Context) -> None:
        if reason := _why_not(cluster):
            raise DeclineError(reason)
        self._cluster, (self._call,) = cluster, cluster.members
        operands = self._call.inputs
        self._copies = [self._for_each_replica(value) for value in operands]
        firsts = [copies[0] for copies in self._copies]
        handles = [value for value in firsts if value.dtype is tf.resource]
        is_aliased = may_alias(handles, context.calls)
        self._program: Program = program_of(Call(self._call).callee, firsts, not is_aliased)
        self._params = list(self._program.function.params)
        for param, operand in zip(self._params, operands, strict=True):
            is_shared = cluster.replicas > 1 and operand.node.op != marks.REPLICATED_INPUT
            if param.dtype is tf.resource and (len(param.handle_data) != 1 or is_shared):
                raise DeclineError(f"the uses of {param.node.name!r} are not those of a variable")
        self._constants = compile_time_params(self._program.function)
        known = context.cached(KnownValues, context.module)
        for slot, user in self._constants.items():
            value = firsts[slot].source()
            is_fixed = value.node.op == "GuaranteeConst" or known.array(value) is not None
            if differs(operands[slot].node) or not is_fixed:
                raise DeclineError(
                    f"XLA needs the value of {value.name!r} to compile {user.name!r}; make it a "
                    "constant, or wrap it in tf.guarantee_const"
                )

    def _for_each_replica(self, value: Value) -> list[Value]:
        copies = value.node.inputs if value.node.op == marks.REPLICATED_INPUT else [value]
        return list(copies) if len(copies) > 1 else list(copies) * self._cluster.replicas

    def _spec(self, slot: int) -> tuple[tf.DType, tf.TensorShape]:
        param, copies = self._params[slot], self._copies[slot]
        if param.dtype is tf.resource:
            return param.handle_data[0]
        if slot in self._program.variables:
            return param.spec
        shapes = (value.shape for value in copies)
        return param.dtype, functools.reduce(tf.TensorShape.most_specific_compatible_shape, shapes)

    def _metadata(self, order: list[int]) -> Any:
        attrs = self._cluster.metadata.attrs
        metadata = proto.CompileMetadata(
            retvals=[{"sharding": proto.ON_FIRST_CORE} for _ in self._program.function.results],
            num_replicas=self._cluster.replicas,
            num_cores_per_replica=1,
            step_marker_location=proto.STEP_MARKERS.get(attrs["step_marker_location"], 0),
            use_spmd_for_xla_partitioning=attrs["use_spmd_for_xla_partitioning"],
            compile_options=attrs.get("tpu_compile_options_proto", b""),
            module_name=self._cluster.name,
        )
        for slot in order:
            (dtype, shape), param = self._spec(slot), self._params[slot]
            kind = proto.VARIABLE if param.dtype is tf.resource else proto.PARAMETER
            metadata.args.add(
                dtype=dtype.as_datatype_enum,
                shape=shape.as_proto(),
                kind=proto.GUARANTEED_CONSTANT if slot in self._constants else kind,
                sharding=proto.ON_FIRST_CORE,
                is_same_data_across_replicas=not differs(self._call.inputs[slot].node),
                name=param.node.name,
            )
        return metadata

    def build(self, producer: str) -> None:
        call, function = self._call, self._program.function
        order = sorted(range(len(self._params)), key=self._constants.__contains__)
        function.params = [self._params[slot] for slot in order]
        waits = [
            *call.controls,
            *(
                c
                for v in call.inputs
                for c in v.node.controls
                if v.node.op == marks.REPLICATED_INPUT
            ),
        ]
        builder = Builder(call.function, self._cluster.name, controls=waits)
        passed = [slot for slot in order if slot not in self._constants]
        shapes = [
            builder.op(_shape_op(value), value, out_type=tf.int64)
            for slot, value in ((slot, self._copies[slot][0]) for slot in passed)
            if not self._spec(slot)[1].is_fully_defined()
        ]
        constants = [self._copies[slot][0] for slot in order[len(passed) :]]
        attrs = {"function": function, "metadata": self._metadata(order).SerializeToString()}
        status, key, _ = builder.node(
            marks.COMPILE, shapes, constants, num_computations=1, **attrs
        ).outputs
        status.shape, key.shape = tf.TensorShape([]), tf.TensorShape([3])
        builder.controls.append(builder.node("TPUCompileSucceededAssert", status))
        results, effects = self._execute(builder, passed, key, producer)
        self._reconnect(results, builder.barrier(effects), status)

    def _execute(
        self, builder: Builder, passed: list[int], key: Value, producer: str
    ) -> tuple[list[list[Value]], list[Node]]:
        """Each replica's results. Replicas that share a variable get its value, and the first
        one's update counts. Any other variable is read and updated by the execute op itself.
        """
        variables, specs = self._program.variables, [v.spec for v in self._program.function.results]
        is_alone = self._cluster.replicas == 1
        fused = [
            slot for slot in variables
            if is_alone or self._call.inputs[slot].node.op == marks.REPLICATED_INPUT
        ]  # fmt: skip
        shared = {
            slot: builder.op(
                "ReadVariableOp", self._copies[slot][0], dtype=self._params[slot].dtype
            )
            for slot in variables
            if slot not in fused
        }
        returned = [n for n in range(len(specs)) if n not in map(variables.get, fused)]
        attrs: dict[str, Any] = {
            "Tresults": [specs[n][0] for n in returned],
            marks.PRODUCER: producer,
        }
        if fused:
            updates = [-1 if variables[slot] is None else variables[slot] for slot in fused]
            attrs |= {marks.READS: list(map(passed.index, fused)), marks.UPDATES: updates}
        executes = []
        for replica in range(self._cluster.replicas):
            arguments = [shared.get(slot, self._copies[slot][replica]) for slot in passed]
            executes.append(builder.node(marks.EXECUTES[bool(fused)], arguments, key, **attrs))
            executes[-1].device = f"/device:TPU:{replica}"
            for value, number in zip(executes[-1].outputs, returned, strict=True):
                value.shape = specs[number][1]
        after = Builder(builder.function, self._cluster.name, controls=executes)
        writes = [
            after.node(
                "AssignVariableOp",
                self._copies[slot][0],
                executes[0].outputs[returned.index(update)],
            )
            for slot in shared
            if (update := variables[slot]) is not None
        ]
        return [execute.outputs for execute in executes], [*executes, *writes]

    def _reconnect(self, results: list[list[Value]], done: Node, status: Value) -> None:
        call, metadata = self._call, self._cluster.metadata
        after = Builder(call.function, call.name, controls=[done])
        for value in call.outputs:
            for user in [user for user in value.users if user.op == marks.REPLICATED_OUTPUT]:
                copies = [each[value.index] for each in results]
                user.become("IdentityN", copies, {"T": (value.dtype,) * len(copies)})
                user.add_controls([done])
            if value.users:
                value.replace_uses(after.identity(results[0][value.index]))
        for user in list(call.control_users):
            user.add_controls([done])
        entries = {value.node for value in call.inputs if value.node.op == marks.REPLICATED_INPUT}
        call.erase()
        for node in entries:
            if not node.output.users:
                node.retire()
        name = self._cluster.name.encode()
        for node in [n for n in call.function.nodes if n.op == marks.COMPILATION_RESULT]:
            if node.attrs.get(marks.COMPILATION_STATUS) == name:
                node.become("Identity", [status], {"T": tf.string})
        metadata.become("NoOp", [], {})


def _shape_op(value: Value) -> str:
    return "VariableShape" if value.dtype is tf.resource else "Shape"
