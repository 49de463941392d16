"""One composite op into reads, its formula and assignments."""

import itertools
from typing import Any

import tensorflow as tf

from tfx_passes.analysis.effects import resource_root
from tfx_passes.errors import first_line
from tfx_passes.ir import Builder, Function, Node, Value
from tfx_passes.ir.op_defs import Port, op_def
from tfx_passes.passes.resources.decompose.formula import (
    Formula,
    Tensors,
    variable_dtype,
    variable_shape,
)
from tfx_passes.passes.resources.decompose.generators import before_widening
from tfx_passes.passes.resources.decompose.table import DECLINED, FORMULAS
from tfx_passes.rules import splice

SAME_VARIABLE = "two of its operands may be the same variable; give each slot its own"


def variables_of(node: Node) -> list[Value]:
    """The leading operands, which are the variables that a composite op works on."""
    return node.inputs[: sum(port.is_ref or port.dtype == tf.resource for port in _ports(node))]


def why_not_decomposable(node: Node) -> str | None:
    """Judged by the node alone, so blind to races and to aliases that arise in callers."""
    if node.op not in FORMULAS:
        return DECLINED.get(node.op, "it is not a composite op on variables")
    if node.has_custom_gradient:
        return "it has a gradient of its own"
    handles = variables_of(node)
    if len(set(map(resource_root, handles))) < len(handles):
        return SAME_VARIABLE
    return FORMULAS[node.op].why_not(node) or _why_not_traceable(node)


def decompose(node: Node) -> None:
    """Rewrite in place. The node becomes the last step, so its name, users and edges stay."""
    function, first_new = node.function, len(node.function.nodes)
    handles = variables_of(node)
    # The kernel looks at its variables only once it has every operand, which may follow a write.
    waits = [value.node for value in node.inputs if value.node.inputs or value.node.controls]
    reader = Builder(function, node.name, node.device, [*node.controls, *waits])
    before = [_read(reader, handle, variable_dtype(node)) for handle in handles]
    # A TF1 reference among the operands is read when it is used, so that has to wait too.
    operands = [reader.identity(value) if value.is_ref else value for value in _operands(node)]
    computed = _splice(Builder(function, node.name, node.device), node, [*before, *operands])
    after, results = computed[: len(handles)], computed[len(handles) :]
    writes = [
        (h, new) for h, old, new in zip(handles, before, after, strict=True) if new is not old
    ]

    # Assign may overwrite the buffer that was read, so all that uses a reference comes first.
    ready = [value.node for value in (computed if handles[0].is_ref else before)]
    marks = {key: value for key, value in node.attrs.items() if key.startswith("_")}
    if results:
        node.become("Identity", results, {"T": results[0].dtype} | marks)
    else:
        op, attrs = _assignment(*writes[0])
        node.become(op, writes.pop(0), attrs | marks)
    node.add_controls(ready)
    writer = Builder(function, node.name, node.device, ready)
    for handle, value in writes:
        op, attrs = _assignment(handle, value)
        node.add_controls([writer.node(op, handle, value, **attrs)])

    # Marks such as a TPU cluster's hold for every part; colocation is the business of the last.
    marks.pop("_class", None)
    for part in itertools.islice(reversed(function.nodes), len(function.nodes) - first_new):
        part.attrs.update(marks)


def _why_not_traceable(node: Node) -> str | None:
    """Try the formula aside. Few of these ops check shapes before they run, but its ops do."""
    aside = Function("trial")
    dtype = variable_dtype(node)
    args = [aside.add_param("var", dtype, variable_shape(handle)) for handle in variables_of(node)]
    for value in _operands(node):
        constant = value.constant()
        args.append(Builder(aside).constant(constant) if constant else aside.add_param_like(value))
    try:
        _splice(Builder(aside), node, args)  # The trace is cached for the real thing.
    except ValueError as error:
        return f"its operands do not fit, so it would fail if it ran: {first_line(error)!r}"
    return None


def _operands(node: Node) -> list[Value]:
    operands = node.inputs[len(variables_of(node)) :]
    return list(map(before_widening, operands)) if node.op.startswith("Rng") else operands


def _splice(builder: Builder, node: Node, args: list[Value]) -> tuple[Value, ...]:
    formula = FORMULAS[node.op]
    options = formula.options(node.attrs | {"distinct": _has_distinct_indices(node)})
    return splice(builder, _compute, formula, tuple(options.items()), *args)


def _compute(formula: Formula, options: tuple[tuple[str, Any], ...], *args: tf.Tensor) -> Tensors:
    return formula.compute(*args, **dict(options))


def _read(builder: Builder, handle: Value, dtype: tf.DType | None) -> Value:
    if handle.is_ref:
        return builder.identity(handle)
    value = builder.op("ReadVariableOp", handle, dtype=dtype)
    value.shape = variable_shape(handle)
    return value


def _assignment(handle: Value, value: Value) -> tuple[str, dict[str, Any]]:
    if handle.is_ref:
        return "Assign", {"T": value.dtype}
    return "AssignVariableOp", {"dtype": value.dtype}


def _has_distinct_indices(node: Node) -> bool:
    """Whether the indices come from Unique, as they do in TensorFlow's own optimizers."""
    for port, value in zip(_ports(node), node.inputs, strict=True):
        if port.name == "indices":
            source = value.source()
            return source.node.op == "Unique" and source.index == 0 and not source.node.pinned
    return False


def _ports(node: Node) -> tuple[Port, ...]:
    definition = op_def(node.op)
    assert definition is not None
    return definition.inputs
