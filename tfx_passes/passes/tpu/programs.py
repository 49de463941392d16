"""A cluster's function as a program: values in, values out, and what XLA needs to know early."""

from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.effects import resource_root
from tfx_passes.ir import Builder, Function, Module, Node, Value, region_of
from tfx_passes.ir.clone import deep_clone
from tfx_passes.ir.core import Spec
from tfx_passes.ops import traits
from tfx_passes.ops.operands import COMPILE_TIME_OPERANDS
from tfx_passes.passes.cleanup.inline import Inline
from tfx_passes.passes.resources.decompose.decompose_resource_ops import DecomposeResourceOps
from tfx_passes.passes.resources.lift import LiftResources
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.report import PassReport

_ONE_READ_AND_ONE_WRITE: tuple[list[str], ...] = (
    [], ["ReadVariableOp"], ["AssignVariableOp"], ["ReadVariableOp", "AssignVariableOp"],
)  # fmt: skip


@dataclass(frozen=True)
class Program:
    function: Function
    # For each parameter that was a variable and is now its value: the result with the new one.
    variables: dict[int, int | None]


def program_of(callee: Function, operands: list[Value], lifts: bool) -> Program:
    """A copy. A variable whose uses cannot be brought to one read and one write stays a handle."""
    function, variables = deep_clone(callee), {}
    for param, operand in zip(function.params, operands, strict=True):
        if param.dtype is tf.resource:
            param.handle_data = param.handle_data or _content(resource_root(operand))
    module = Module(function, is_live=True)
    for step in (Inline(force=True), DecomposeResourceOps(), LiftResources()) if lifts else ():
        step.run(module, Context(module, PassReport(step.name)))
    for slot, param in enumerate(function.params) if lifts else ():
        if param.dtype is tf.resource:
            accesses = _accesses(param)
            if accesses and accesses[0].op == "ReadVariableOp":
                param.handle_data = param.handle_data or (accesses[0].output.spec,)
            if (
                len(param.handle_data) == 1
                and [node.op for node in accesses] in _ONE_READ_AND_ONE_WRITE
            ):
                variables[slot] = _pass_by_value(param, accesses)
    return Program(function, variables)


def _content(handle: Value) -> tuple[Spec, ...]:
    attrs = handle.node.attrs
    is_declared = handle.node.op == "VarHandleOp"
    return ((attrs["dtype"], attrs["shape"]),) if is_declared else handle.handle_data


def _accesses(handle: Value) -> list[Node]:
    function = handle.node.function
    return [
        node
        for node in (*function.sorted_nodes(), function.exit)
        if node.op != "Identity" and handle in map(resource_root, node.inputs)
    ]


def _pass_by_value(param: Value, accesses: list[Node]) -> int | None:
    function, update = param.node.function, None
    copies = [
        n
        for n in function.sorted_nodes()
        if n.op == "Identity" and resource_root(n.output) is param
    ]
    ((param.dtype, param.shape),), param.handle_data = param.handle_data, ()
    for node in accesses:
        if node.op == "ReadVariableOp":
            node.become("Identity", [param], {"T": param.dtype})
        else:
            update = len(function.results)
            function.exit.add_input(Builder.replacing(node).identity(node.inputs[1]))
            node.retire()
    for node in reversed(copies):
        node.retire()
    return update


def compile_time_params(function: Function) -> dict[int, Node]:
    """The parameters whose values XLA needs, each with an op that does."""
    pending = []
    for node in function.nodes:
        slots = COMPILE_TIME_OPERANDS.get(node.op, slice(0))
        pending += [(value, node) for value in node.inputs[slots]]
        if region := region_of(node):
            for inner in region.functions:
                pending += [(region.operands[s], n) for s, n in compile_time_params(inner).items()]
    needed: dict[Value, Node] = {}
    while pending:
        value, user = pending.pop()
        if value not in needed:
            needed[value] = user
            if value.node.op not in traits.SHAPE_QUERIES | {"VariableShape"}:
                pending += [(operand, user) for operand in value.node.inputs]
    return {slot: needed[param] for slot, param in enumerate(function.params) if param in needed}
