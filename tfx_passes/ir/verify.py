"""The invariants of the IR."""

from collections.abc import Iterator, Sequence

import tensorflow as tf

from tfx_passes.errors import InvalidGraphError
from tfx_passes.ir.core import Function, Node, Value
from tfx_passes.ir.module import Module
from tfx_passes.ir.op_defs import Port, op_def
from tfx_passes.ir.printer import format_type
from tfx_passes.ir.regions import Branch, Loop, Region, region_of


def verify(module: Module) -> None:
    """Raise ``InvalidGraphError`` at the first node that breaks an invariant."""
    for function in module.functions():
        verify_function(function)
    graph = module.graph
    known = [
        value for signature in module.signatures.values() for value in signature.inputs.values()
    ]
    for value in (*known, *(variable.handle for variable in module.variables)):
        if value.node not in graph.nodes and value not in graph.params:
            raise InvalidGraphError(f"the input or variable {value.node.name!r} was removed")
    for signature in module.signatures.values():
        for name, slot in signature.outputs.items():
            if slot >= len(graph.results):
                raise InvalidGraphError(f"the output {name!r} was removed")


def verify_function(function: Function) -> None:
    members = {*function.nodes, *(param.node for param in function.params), function.exit}
    for node in (*(param.node for param in function.params), *function.nodes, function.exit):
        for problem in _problems(node, members):
            raise InvalidGraphError(f"{node.op} node {node.name!r} in {function.name!r}: {problem}")
    function.sorted_nodes()


def _problems(node: Node, members: set[Node]) -> Iterator[str]:
    for value in node.inputs:
        outputs = value.node.outputs
        is_current = value.index < len(outputs) and outputs[value.index] is value
        if value.node not in members or not is_current:
            yield f"it reads {value.name!r}, which is not in the function"
        if node not in value.users:
            yield f"it is not among the users of {value.name!r}"
    for before in node.controls:
        if before not in members:
            yield f"it waits for {before.name!r}, which is not in the function"
        if node not in before.control_users:
            yield f"it is not among those that wait for {before.name!r}"
    for value in node.outputs:
        if not members.issuperset(value.users):
            yield f"{value.name!r} is used outside the function"
    if region := region_of(node):
        yield from region_problems(region)
    elif node in node.function.nodes:
        yield from _op_problems(node)


def _op_problems(node: Node) -> Iterator[str]:
    definition = op_def(node.op)
    if definition is None:
        yield "the op is not registered"
        return
    if missing := [name for name in definition.attr_types if name not in node.attrs]:
        yield f"it lacks the attribute {missing[0]!r}"
    for name, allowed in definition.allowed_dtypes.items():
        given = node.attrs[name]
        if not allowed.issuperset(given if isinstance(given, tuple) else [given]):
            yield f"the op does not take {name}={given!r}"
    yield from _dtype_problems("operands", node.inputs, definition.inputs, node)
    yield from _dtype_problems("results", node.outputs, definition.outputs, node)


def _dtype_problems(
    what: str, values: Sequence[Value], ports: Sequence[Port], node: Node
) -> Iterator[str]:
    declared = [dtype for port in ports for dtype in port.dtypes(node.attrs)]
    if declared == [value.dtype for value in values]:
        return
    expected = [dtype.base_dtype.name for dtype in declared]
    actual = [value.dtype.base_dtype.name for value in values]
    if actual != expected:
        yield f"its {what} are ({', '.join(actual)}), but the op declares ({', '.join(expected)})"


def region_problems(region: Region) -> Iterator[str]:
    for function in region.functions:
        yield from _mismatches(f"{function.name!r} takes", function.params, region.operands)
    for function in region.producers:
        yield from _mismatches(f"{function.name!r} returns", function.results, region.node.outputs)
    if isinstance(region, Loop):
        yield from _mismatches("the body returns", region.body.results, region.body.params)
        if len(region.cond.results) != 1:
            yield f"its condition has {len(region.cond.results)} results"
    if isinstance(region, Branch) and region.is_case and region.selector.dtype != tf.int32:
        yield "its branch index is not int32"


def _mismatches(what: str, inner: Sequence[Value], outer: Sequence[Value]) -> Iterator[str]:
    if len(inner) != len(outer):
        yield f"{what} {len(inner)} values, not {len(outer)}"
    for slot, (a, b) in enumerate(zip(inner, outer, strict=False)):
        # Saved resources carry either their own shape or their content's.
        shapes_fit = a.dtype == tf.resource or a.shape.is_compatible_with(b.shape)
        if a.dtype.base_dtype != b.dtype.base_dtype or not shapes_fit:
            yield f"{what} {format_type(*a.spec)} in slot {slot}, not {format_type(*b.spec)}"
