"""TF1 reference variables, restated as resource variables."""

from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf

from tfx_passes.ir import Node, Value
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ops.state import writes_variables
from tfx_passes.passes.resources.reads import retype

_SCALAR = tf.TensorShape([])


def convert_references(
    roots: Sequence[Value], writes_before_fetch: Callable[[int], Iterable[Node]]
) -> None:
    """Make resources of ``roots``, which include every reference that their writes touch.

    ``writes_before_fetch`` gives the writes that are over when a result of the graph is handed out.
    """
    if not roots:
        return
    graph = roots[0].node.function
    handles = {handle: None for root in roots for handle in _aliases(root)}
    users = dict.fromkeys(user for handle in handles for user in handle.users)
    users.pop(graph.exit, None)
    for slot, value in enumerate(graph.results):
        if value in handles:
            graph.exit.set_input(slot, _read(value, writes_before_fetch(slot)))
    for node in users:
        _insert_reads(node, handles)
    for node in users:
        if node.op == "IsVariableInitialized":
            node.become("VarIsInitializedOp", node.inputs, {})
        elif writes_variables(node.op) and node.inputs[0] in handles:
            _convert_write(node)
    for root in roots:
        root.node.become("VarHandleOp", [], {"dtype": root.dtype.base_dtype, "shape": root.shape})
    for handle in handles:
        _make_resource(handle)


def _aliases(root: Value) -> list[Value]:
    """The values that show the variable as it is when they are used, not when they were made.

    An Identity of a reference shares its buffer, which later writes overwrite. TF1 code counts on
    that: `with control_dependencies([update]): v + 1` reads the one `v/read` that everything does.
    """
    references = _closure(root, through_identities=False)
    resizes = any(
        user.op == "Assign" and not user.attrs["validate_shape"] and not _keeps_shape(user)
        for reference in references
        for user in reference.users
    )
    return references if resizes else _closure(root, through_identities=True)


def _keeps_shape(assign: Node) -> bool:
    variable, value = assign.inputs
    return variable.shape.is_fully_defined() and variable.shape == value.shape


def _closure(root: Value, through_identities: bool) -> list[Value]:
    found = [root]
    for handle in found:
        for node in handle.users:
            if node.outputs and node.inputs[0] is handle and not node.pinned:
                is_update = writes_variables(node.op) and node.outputs[0].is_ref
                if is_update or (through_identities and node.op == "Identity"):
                    found.append(node.output)
    return found


def _read(handle: Value, controls: Iterable[Node]) -> Value:
    dtype, node = handle.dtype.base_dtype, handle.node
    specs, attrs = [(dtype, handle.shape)], {"dtype": dtype}
    read = node.function.add_node("ReadVariableOp", [handle], specs, attrs, f"{node.name}/value")
    read.add_controls(controls)
    return read.output


def _insert_reads(node: Node, handles: dict[Value, None]) -> None:
    """Read each variable that ``node`` takes as a plain tensor, at the moment that it runs."""
    if node.op == "Identity" and node.output in handles:
        return
    definition = op_def(node.op)
    by_reference = {
        i for i, port in enumerate(definition.inputs if definition else ()) if port.is_ref
    }
    before = list(node.predecessors())
    node.set_inputs(
        _read(value, before) if value in handles and index not in by_reference else value
        for index, value in enumerate(node.inputs)
    )


def _convert_write(node: Node) -> None:
    twin = _add_twin(node)
    twin.add_controls(node.controls)
    if twin.outputs:
        node.add_controls([twin])
        node.become("Identity", [twin.output], {"T": twin.output.dtype})
    else:
        node.become("Identity", node.inputs[:1], {})
        node.add_controls([twin])


def _add_twin(node: Node) -> Node:
    op = f"{node.op}VariableOp" if node.op.startswith("Assign") else f"Resource{node.op}"
    definition = op_def(op)
    assert definition is not None
    given = node.attrs | {"dtype": node.attrs["T"]}
    attrs = {name: given[name] for name in definition.attr_types if name in given}
    results = [value.spec for value in node.outputs] if definition.outputs else []
    return node.function.add_node(op, node.inputs, results, attrs, node.name, node.device)


def _make_resource(value: Value) -> None:
    content = (value.dtype.base_dtype, value.shape)
    retype(value, tf.resource, _SCALAR)
    value.handle_data = (content,)
