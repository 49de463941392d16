"""TF1 reference variables in branches and loops, whose functions cannot take references.

A variable that is only read there is passed by value. One that is written there, or that may be
uninitialised, is declared again inside the function under the same shared name.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from controlflow.v1.blocks import Block
from controlflow.v1.frames import Step, UnconvertibleError
from tfx_passes.ir import Builder, Node, Value
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ops.state import writes_variables
from tfx_passes.ops.tf1 import (
    FORWARDS_REFERENCES,
    MERGES,
    REFERENCE_VARIABLES,
    SWITCHES,
    V1_CONTROL_FLOW,
)


def declaration_of(reference: Value) -> Node:
    """The node at which a reference starts."""
    node = reference.node
    while node.op in FORWARDS_REFERENCES or writes_variables(node.op):
        node = node.inputs[0].node
    return node


def reopened_variables(
    nodes: list[Node], blocks: Mapping[Step, Block], used: set[Value]
) -> set[Node]:
    """The variables that cannot be passed by value. ``nodes`` come producers first."""
    reopened = set()
    merged: dict[Node, list[Node]] = defaultdict(list)
    for node in (node for node in nodes if node in blocks):
        if node.op == "RefMerge" and node.outputs[0] in used:
            for value in node.inputs:
                merged[declaration_of(value)].append(node)
        for value in reference_operands(node):
            source = declaration_of(value)
            if source.op in REFERENCE_VARIABLES:
                if blocks[node] is not blocks[source] or _decides_a_branch(node):
                    reopened.add(source)
            elif source.op in MERGES or blocks[node] is not blocks[source]:
                raise UnconvertibleError(
                    node,
                    f"it needs the reference {source.name!r} to pass through a branch or loop; "
                    "export the model with resource variables",
                )
            if merged[source] and writes_variables(node.op):
                _check_not_read_later(node, merged[source])
    return reopened


def _check_not_read_later(write: Node, merges: list[Node]) -> None:
    """A merged reference becomes a value, which a later write would no longer change."""
    seen, pending = {write}, [write]
    while pending:
        node = pending.pop()
        for user in (*node.control_users, *(u for value in node.outputs for u in value.users)):
            if user not in seen and user not in merges:
                if any(value.is_ref and declaration_of(value) in merges for value in user.inputs):
                    raise UnconvertibleError(
                        user,
                        f"it reads a reference from a branch or loop after {write.name!r} has "
                        "changed it; export the model with resource variables",
                    )
                seen.add(user)
                pending.append(user)


def reference_operands(node: Node) -> Iterator[Value]:
    """The operands for which a value would not do."""
    is_routing = node.op in V1_CONTROL_FLOW or node.op == "RefIdentity"
    if not is_routing and any(v.is_ref for v in node.inputs) and (definition := op_def(node.op)):
        ports = (port for port in definition.inputs for _ in port.dtypes(node.attrs))
        yield from (value for port, value in zip(ports, node.inputs, strict=True) if port.is_ref)


def _decides_a_branch(node: Node) -> bool:
    """Whether this is the test in ``Variable.initialized_value()``."""
    return node.op == "IsVariableInitialized" and any(
        user.op in (*SWITCHES, "Identity") for user in node.output.users
    )


def shared_reference(value: Value) -> Value | None:
    """The reference whose memory ``value`` shares, as the `v/read` of a TF1 variable does.

    Writes overwrite that memory, so TF1 code that reads `v` in a loop sees the loop's updates.
    """
    node = value.node
    if (
        node.op != "Identity"
        or not node.inputs[0].is_ref
        or node.inputs[0].node.op not in REFERENCE_VARIABLES
    ):
        return None
    # A variable without a fixed shape may be given new memory instead.
    return node.inputs[0] if node.inputs[0].node.attrs["shape"].is_fully_defined() else None


def reopen(variable: Node, builder: Builder) -> Value:
    """Another declaration of the same variable."""
    # Without a shared name, the kernel goes by the name of the node.
    variable.attrs["shared_name"] = variable.attrs["shared_name"] or variable.name.encode()
    attrs = {key: value for key, value in variable.attrs.items() if key != "_class"}
    specs = [variable.output.spec]
    name = builder.prefix + variable.name
    return builder.function.add_node(variable.op, [], specs, attrs, name, variable.device).output
