"""Adding nodes one op at a time. For more than a few ops, write a rule (``rules.splice``)."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfx_passes.errors import InvalidGraphError
from tfx_passes.ir import attrs as attr_codec
from tfx_passes.ir.attrs import UNKNOWN_SHAPE, shape_of
from tfx_passes.ir.core import Function, Node, Value
from tfx_passes.ir.kernels import Operand, infer_shapes, public_attrs
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ir.tensor import Tensor


class Builder:
    """Makes nodes in ``function``, named under ``scope``, that wait for ``controls``."""

    def __init__(
        self, function: Function, scope: str = "", device: str = "", controls: Iterable[Node] = ()
    ) -> None:
        self.function = function
        self.prefix = f"{scope}/" if scope else ""
        self.device = device
        self.controls = list(controls)

    @classmethod
    def replacing(cls, node: Node) -> Builder:
        """A builder for the nodes that are to take the place of ``node``."""
        return cls(node.function, node.name, node.device, node.controls)

    def node(self, op: str, *operands: Value | Sequence[Value], **attrs: Any) -> Node:
        """Add an op, given a value or a list of values for each input that it declares.

        Type and count attributes follow from the operands; shapes are inferred.
        """
        definition = op_def(op)
        if definition is None or len(operands) != len(definition.inputs):
            raise InvalidGraphError(f"there is no op {op!r} with {len(operands)} inputs")
        attrs = attr_codec.defaults(op) | {key: _frozen(value) for key, value in attrs.items()}
        inputs: list[Value] = []
        for port, operand in zip(definition.inputs, operands, strict=True):
            values = [operand] if isinstance(operand, Value) else list(operand)
            inputs += values
            dtypes = tuple(value.dtype.base_dtype for value in values)
            if port.type_list_attr:
                attrs[port.type_list_attr] = dtypes
            if port.number_attr:
                attrs[port.number_attr] = len(values)
            if port.type_attr and values:
                attrs[port.type_attr] = dtypes[0]
        if missing := [name for name in definition.attr_types if name not in attrs]:
            raise InvalidGraphError(f"the op {op!r} needs the attribute {missing[0]!r}")
        results = [dtype for port in definition.outputs for dtype in port.dtypes(attrs)]
        shapes = [UNKNOWN_SHAPE] * len(results)
        if results and not definition.takes_functions:
            inferred = infer_shapes(op, public_attrs(attrs), tuple(map(_operand, inputs))) or []
            for index, dims in enumerate(inferred):
                shapes[index] = UNKNOWN_SHAPE if dims is None else shape_of(dims)
        return self._add(op, inputs, zip(results, shapes, strict=True), attrs)

    def op(self, op: str, *operands: Value | Sequence[Value], **attrs: Any) -> Value:
        """Like ``node``, for an op with one result."""
        return self.node(op, *operands, **attrs).output

    def constant(self, value: Any, dtype: tf.DType | None = None) -> Value:
        tensor = value if isinstance(value, Tensor) else Tensor.of(value, dtype)
        spec = (tensor.dtype, shape_of(tensor.shape))
        return self._add("Const", [], [spec], {"value": tensor, "dtype": tensor.dtype}).output

    def identity(self, value: Value) -> Value:
        dtype = value.dtype.base_dtype
        copy = self._add("Identity", [value], [(dtype, value.shape)], {"T": dtype}).output
        copy.handle_data = value.handle_data
        return copy

    def cast(self, value: Value, dtype: tf.DType) -> Value:
        return value if value.dtype == dtype else self.op("Cast", value, DstT=dtype)

    def barrier(self, nodes: Iterable[Node]) -> Node:
        """A NoOp that waits for ``nodes``."""
        node = self._add("NoOp", [], [], {})
        node.add_controls(nodes)
        return node

    # Regions are made stateless; export switches to the stateful op where a callee needs it.

    def call(self, callee: Function, operands: Sequence[Value]) -> Node:
        specs = [value.spec for value in callee.results]
        return self._add("PartitionedCall", operands, specs, {"f": callee})

    def branch(
        self, predicate: Value, then: Function, otherwise: Function, operands: Sequence[Value]
    ) -> Node:
        specs = [
            (a.dtype, a.shape.most_specific_compatible_shape(b.shape))
            for a, b in zip(then.results, otherwise.results, strict=True)
        ]
        attrs = {"then_branch": then, "else_branch": otherwise, "_lower_using_switch_merge": True}
        return self._add("StatelessIf", [predicate, *operands], specs, attrs)

    def loop(self, cond: Function, body: Function, operands: Sequence[Value]) -> Node:
        """A While whose shape invariants are the shapes of the body's parameters."""
        attrs = {"cond": cond, "body": body, "_lower_using_switch_merge": True}
        node = self._add("StatelessWhile", operands, [param.spec for param in body.params], attrs)
        for output, param in zip(node.outputs, body.params, strict=True):
            output.handle_data = param.handle_data
        return node

    def _add(self, op: str, inputs: Sequence[Value], specs: Any, attrs: dict[str, Any]) -> Node:
        node = self.function.add_node(op, inputs, specs, attrs, self.prefix + op, self.device)
        node.add_controls(self.controls)
        return node


def _frozen(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return value.encode() if isinstance(value, str) else value


def _operand(value: Value) -> Operand:
    constant = value.constant()
    dims = None if value.shape.rank is None else tuple(value.shape)
    return Operand(value.dtype, dims, constant if constant and constant.is_small else None)
