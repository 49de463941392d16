"""One step of a loop as a straight line of nodes, on which the schedule is worked out."""

from dataclasses import dataclass, field, replace

import tensorflow as tf

from controlflow.pipelining.accesses import Access, Accesses, Shared, nodes_within
from controlflow.pipelining.marking import STAGE_ATTRS, Mark, is_marked, mark_of
from controlflow.pipelining.sure_branches import sure_branches
from tfx_passes.analysis.effects import Effects, resource_root
from tfx_passes.errors import RefusedError
from tfx_passes.ir import (
    Builder,
    Call,
    Function,
    Loop,
    Node,
    Tensor,
    Value,
    clone_function,
    region_of,
)
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.ops.traits import CHECKS
from tfx_passes.passes.cleanup.inline import why_not_inlined
from tfx_passes.passes.tpu import marks as tpu
from tfx_passes.passes.tpu.form_clusters import outline

_ITERATION_NUMBER = "GlobalIterId"
_HARMLESS_ON_IDENTITY = {
    "T", "_class", "_has_manual_control_dependencies", "_acd_function_control_output",
    *STAGE_ATTRS, *tpu.MEMBERSHIP,
}  # fmt: skip

_Checks = frozenset[Node]


@dataclass
class Program:
    """A copy of the body, then of the condition that follows it, with their calls laid open.

    It has no control edges: effects happen in the order of ``nodes``. Its parameters are the
    loop's slots, then one for each of ``extras``.
    """

    function: Function
    nodes: list[Node] = field(default_factory=list)
    extras: list[Tensor] = field(default_factory=list)
    # For each parameter that changes, an Identity that gives its next value.
    commits: dict[Value, Node] = field(default_factory=dict)
    # The condition's nodes, which come last. They read commits and invariant parameters.
    test: list[Node] = field(default_factory=list)
    marks: dict[Node, Mark] = field(default_factory=dict)
    clusters: dict[Node, tpu.Cluster] = field(default_factory=dict)
    accesses: dict[Node, Access] = field(default_factory=dict)
    # The assertions that a node waits for other than through its operands.
    checks: dict[Node, list[Node]] = field(default_factory=dict)

    @property
    def predicate(self) -> Value:
        return self.function.results[0]

    def add_extra(self, name: str, tensor: Tensor) -> Value:
        self.extras.append(tensor)
        return self.function.add_param(name, tensor.dtype, tf.TensorShape(tensor.shape))

    def commit(self, param: Value, value: Value) -> Value:
        following = Builder(self.function).identity(value)
        following.node.name, following.shape = f"next_{param.node.name}", param.shape
        self.commits[param] = following.node
        self.nodes.append(following.node)
        return following

    def copy_of(self, node: Node) -> Node:
        """An unmarked twin of ``node``, which the caller has to place in ``nodes``."""
        copy = _copy(node, self.function, node.inputs)
        for table in (self.clusters, self.accesses, self.checks):
            if node in table:
                table[copy] = table[node]  # type: ignore[assignment]
        return copy


def flatten(loop: Loop, accesses: Accesses) -> Program:
    """The program of ``loop``, which stays as it is. Raises ``RefusedError`` if it has none."""
    function = Function(loop.body.name)
    params = [function.add_param_like(param) for param in loop.body.params]
    flattener = _Flattener(Program(function), accesses, sure_branches(loop))
    program = flattener.program
    results, _ = flattener.add(loop.body, [(param, frozenset()) for param in params], _Scope())
    following = [
        param if value.source() is param else program.commit(param, value)
        for param, (value, _) in zip(params, results, strict=True)
    ]
    if step := flattener.step_number:
        builder = Builder(function, "step_number")
        one = builder.constant(1, step.dtype)
        total = builder.op("AddV2", step, one)
        program.nodes += [one.node, total.node]
        program.commit(step, total)

    count = len(program.nodes)
    scope = _Scope(is_test=True)
    results, _ = flattener.add(loop.cond, [(value, frozenset()) for value in following], scope)
    decision = Builder(function).identity(results[0][0])
    decision.node.name = "condition"
    function.exit.add_input(decision)
    program.nodes.append(decision.node)
    program.test = program.nodes[count:]
    return program


@dataclass(frozen=True)
class _Scope:
    """What the nodes of a function take over from the calls around them."""

    prefix: str = ""
    device: str = ""
    mark: Mark | None = None
    cluster: tpu.Cluster | None = None
    outside_compilation: bytes | None = None
    checks: _Checks = frozenset()
    is_test: bool = False


class _Flattener:
    """Follows, beside each value, the nearest assertions that it waits for."""

    def __init__(self, program: Program, accesses: Accesses, sure: set[Node]) -> None:
        self.program = program
        self._sure_branches = sure
        self.step_number: Value | None = None
        self._accesses = accesses
        self._covered: dict[Node, _Checks] = {}

    def add(
        self, function: Function, arguments: list[tuple[Value, _Checks]], outer: _Scope
    ) -> tuple[list[tuple[Value, _Checks]], _Checks]:
        """Append the nodes of ``function``; return its results, and what its end waits for."""
        if function.sealed or has_v1_control_flow(function):
            raise RefusedError(f"{function.name!r} has TF1 control flow or a saved gradient")
        function, cluster_of = _with_clusters_formed(function, outer)
        values = dict(zip(function.params, arguments, strict=True))
        finished = {param.node: checks for param, (_, checks) in values.items()}
        for node in function.sorted_nodes():
            operands = [values[value] for value in node.inputs]
            mark = mark_of(node)
            scope = replace(
                outer,
                device=node.device or outer.device,
                mark=outer.mark if mark is None else mark,
                cluster=cluster_of.get(node, outer.cluster),
                outside_compilation=node.attrs.get(
                    tpu.OUTSIDE_COMPILATION, outer.outside_compilation
                ),
                checks=outer.checks.union(*(finished[before] for before in node.controls)),
            )
            call = region_of(node)
            if isinstance(call, Call) and _can_open(call):
                if node not in cluster_of:
                    scope = replace(scope, prefix=f"{outer.prefix}{node.name}/")
                outputs, finished[node] = self.add(call.callee, operands, scope)
            elif node in self._sure_branches:
                scope = replace(scope, checks=scope.checks | operands[0][1])
                outputs, finished[node] = self.add(node.attrs["then_branch"], operands[1:], scope)
            else:
                checks = scope.checks.union(*(checks for _, checks in operands))
                copies, checks = self._add_node(node, [v for v, _ in operands], scope, checks)
                outputs, finished[node] = [(copy, checks) for copy in copies], checks
            values.update(zip(node.outputs, outputs, strict=False))
        ends = (finished[node] for node in function.exit.predecessors())
        return [values[value] for value in function.results], outer.checks.union(*ends)

    def _add_node(
        self, node: Node, operands: list[Value], scope: _Scope, checks: _Checks
    ) -> tuple[list[Value], _Checks]:
        program = self.program
        if reason := _why_not_moved(node, scope):
            raise RefusedError(reason)
        if node.op in ("NoOp", tpu.METADATA, tpu.COMPILATION_RESULT):
            return [], checks  # Each stage gets a cluster of its own.
        if _is_plain_identity(node, operands):
            return operands, checks
        if node.op == "Const" and not node.attrs["value"].is_small:
            return [program.add_extra(node.name, node.attrs["value"])], checks  # Stored only once.

        copy = _copy(node, program.function, operands)
        copy.name, copy.device = scope.prefix + node.name, scope.device
        if node.op == _ITERATION_NUMBER:
            # The executor's own count differs between the copies of a stage.
            zero = Tensor.of(0, tf.int64)
            self.step_number = self.step_number or program.add_extra("step_number", zero)
            copy.become("Identity", [self.step_number], {"T": tf.int64})
        for key in (*STAGE_ATTRS, "_class", *(tpu.MEMBERSHIP if scope.cluster else ())):
            copy.attrs.pop(key, None)
        if scope.outside_compilation is not None:
            copy.attrs[tpu.OUTSIDE_COMPILATION] = scope.outside_compilation
        program.nodes.append(copy)
        if scope.mark is not None and not scope.is_test and node.op not in tpu.BOUNDARY_OPS:
            program.marks[copy] = scope.mark
        if scope.cluster:
            program.clusters[copy] = scope.cluster

        access = self._accesses.of(copy)
        if access:
            program.accesses[copy] = access
        covered = () if access else (self._covered.get(value.node, ()) for value in operands)
        if direct := checks.difference(*covered):
            program.checks[copy] = sorted(direct, key=lambda check: check.name)
        if Shared.FAILURE in access.writes or (node.op in CHECKS and node.control_users):
            checks = frozenset({copy})
        self._covered[copy] = checks
        return [resource_root(v) if v.dtype == tf.resource else v for v in copy.outputs], checks


def _copy(node: Node, function: Function, operands: list[Value]) -> Node:
    specs = [value.spec for value in node.outputs]
    copy = function.add_node(node.op, operands, specs, node.attrs, node.name, node.device)
    for old, new in zip(node.outputs, copy.outputs, strict=True):
        new.handle_data = old.handle_data
    return copy


def _with_clusters_formed(
    function: Function, scope: _Scope
) -> tuple[Function, dict[Node, tpu.Cluster]]:
    """As one call, a cluster's members come in a row, with no other effect between them."""
    if not any(node.op == tpu.METADATA for node in function.nodes):
        return function, {}
    if scope.is_test or scope.cluster:
        raise RefusedError(f"{function.name!r} has a TPU cluster within a condition or a cluster")
    function = clone_function(function)
    return function, {outline(cluster, Effects()): cluster for cluster in tpu.clusters_in(function)}


def _can_open(call: Call) -> bool:
    attrs = call.callee.attrs | call.node.attrs
    is_whole = attrs.get("_XlaMustCompile") or attrs.get("_noinline")
    return not (is_whole or why_not_inlined(call, force=True))


def _is_plain_identity(node: Node, operands: list[Value]) -> bool:
    if node.op != "Identity" or node.device or not _HARMLESS_ON_IDENTITY.issuperset(node.attrs):
        return False
    return operands[0].shape.is_subtype_of(node.output.shape) or node.output.dtype == tf.resource


def _why_not_moved(node: Node, scope: _Scope) -> str | None:
    if node.pinned:
        return f"the model refers to {node.name!r} by name"
    if node.op == tpu.COMPILATION_RESULT and node.output.users:
        return f"it uses the compilation result {node.name!r}, and each stage has its own"
    if node.op == tpu.METADATA and node.attrs["padding_map"]:
        return f"{node.name!r} pads the inputs of its cluster; give them static shapes"
    if node.op == _ITERATION_NUMBER and scope.is_test:
        return f"its condition reads {node.name!r}, a {_ITERATION_NUMBER}"
    is_loop = isinstance(region_of(node), Loop)
    for inner in nodes_within(node):
        if inner.op == tpu.METADATA:
            return (
                f"the TPU cluster of {inner.name!r} is inside {node.name!r}, which cannot be split"
            )
        if not is_loop and (is_marked(inner) or inner.op == _ITERATION_NUMBER):
            what = "has a stage mark" if is_marked(inner) else "counts the loop's steps"
            return (
                f"{inner.name!r} {what}, but is inside the {node.op} {node.name!r}, which cannot "
                "be split; move that out, or put the mark around all of it"
            )
    return None
