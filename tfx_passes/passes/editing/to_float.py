"""The ``half-to-float`` and ``double-to-float`` passes."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.effects import is_handle
from tfx_passes.ir import Builder, Function, Module, Node, Tensor, Value, region_of
from tfx_passes.ir.op_defs import REFERENCE_OFFSET, dtype_of, op_def
from tfx_passes.ops import traits
from tfx_passes.ops.state import VARIABLE_DECLARATIONS
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass


@dataclass(frozen=True)
class HalfToFloat(Pass):
    """Compute and store in float32 what was float16 or bfloat16.

        y = cast(x, float16) @ w: float16    ->    y = x @ w: float32

    This changes results on purpose, by the rounding that is gone. Inputs, outputs, constants,
    lists, variables and the checkpoint all become float32; other MetaGraphs that share such a
    checkpoint are dropped. An op whose type is a format, such as Bitcast or DecodeRaw, stays
    between casts. So do the variables of a GraphDef, and the variables, arguments and results
    of a traced function.
    """

    name = "half-to-float"

    def run(self, module: Module, context: Context) -> None:
        departure = (
            "what was computed in half precision is rounded less, so results differ slightly"
        )
        _Retyper(module, context, (tf.float16, tf.bfloat16)).run(departure)


@dataclass(frozen=True)
class DoubleToFloat(Pass):
    """Compute and store in float32 what was float64, which TFLite has next to no ops for.

        y = log(float64(i) / float64(n))    ->    y = log(float32(i) / float32(n))

    This changes results on purpose: they keep about 7 digits, whole numbers are exact only up to
    16,777,216, random draws differ, and a loop that waits for a tiny error may never end. The
    division of integers is a common source of float64. It covers what `half-to-float` does, and
    leaves complex128 as it is.
    """

    name = "double-to-float"

    def run(self, module: Module, context: Context) -> None:
        departure = "what was computed in float64 keeps only about 7 digits"
        _Retyper(module, context, (tf.float64,)).run(departure)


def _reference_to(dtype: tf.DType) -> tf.DType:
    return dtype_of(dtype.as_datatype_enum + REFERENCE_OFFSET)


class _Retyper:
    def __init__(self, module: Module, context: Context, dtypes: tuple[tf.DType, ...]) -> None:
        self._module, self._context = module, context
        self._owns_state = not (module.is_live or module.is_bare_graph)
        self._old = dtypes
        self._new = dict.fromkeys(dtypes, tf.float32)
        self._new |= dict.fromkeys(map(_reference_to, dtypes), _reference_to(tf.float32))

    def _retype(self, item: Any) -> Any:
        """A type, a tensor, or an attribute made of them; the very same object if none changes."""
        if isinstance(item, tuple):
            items = tuple(map(self._retype, item))
            return item if all(a is b for a, b in zip(item, items, strict=True)) else items
        if isinstance(item, Tensor) and item.dtype in self._old:
            return Tensor(tf.float32, item.shape, lambda: item.numpy().astype(np.float32))
        return self._new.get(item, item) if isinstance(item, tf.DType) else item

    def _is_affected(self, node: Node) -> bool:
        return any(value.dtype in self._new for value in (*node.inputs, *node.outputs)) or any(
            self._retype(item) is not item for item in node.attrs.values()
        )

    def run(self, departure: str) -> None:
        module = self._module
        for name, signature in module.signatures.items() if not module.is_live else ():
            values = (*signature.inputs.values(), *module.outputs_of(signature).values())
            if any(value.dtype in self._new for value in values):
                module.edit_signature(name)
                self._context.note(f"signature {name!r} now has float32 tensors")
        for function in module.functions():
            self._retype_function(function)
        if self._owns_state and self._context.report.changed:
            for variable in module.variables:
                self._context.changed("variables retyped", variable.value.dtype in self._old)
                variable.value = self._retype(variable.value)
            module.tables = [
                dataclasses.replace(t, values=self._retype(t.values)) for t in module.tables
            ]
            module.initial_state = {key: self._retype(v) for key, v in module.initial_state.items()}
        if self._context.report.changed:
            module.made_float32.update(self._old)
            self._context.note(departure)
            module.departures.append(departure)

    def _retype_function(self, function: Function) -> None:
        is_boundary = self._module.is_live and function is self._module.graph
        inner = [node for node in function.nodes if self._is_affected(node)]
        edges = [param.node for param in function.params if param.dtype in self._new]
        kept = {node for node in inner if self._stays(node)}
        kept.update([*edges, function.exit] if is_boundary else [])
        kept.update([node for node in inner if self._only_serves(node, kept)])
        nodes = [*edges, *inner, function.exit]
        expected = {
            n: [v.dtype if n in kept else self._retype(v.dtype) for v in n.inputs] for n in nodes
        }
        for node in nodes[:-1]:
            if node not in kept:
                node.attrs.update({key: self._retype(item) for key, item in node.attrs.items()})
                for value in node.outputs:
                    value.dtype = self._retype(value.dtype)
                self._context.changed("nodes retyped")
        casts: dict[tuple[Value, tf.DType], Value] = {}
        for node in nodes:
            if node.op == "Cast" and node not in kept:
                _simplify_cast(node)
            else:
                _cast_operands(node, [dtype.base_dtype for dtype in expected[node]], casts)
        for value in (*function.params, *(v for node in function.nodes for v in node.outputs)):
            if value.handle_data and (self._owns_state or value.dtype == tf.variant):
                value.handle_data = self._retype(value.handle_data)

    def _stays(self, node: Node) -> bool:
        definition = op_def(node.op)
        if definition is None or region_of(node):
            return False
        reason = None
        if node.op in traits.TYPE_IS_A_FORMAT:
            reason = "its type is a format, which float32 would change"
        elif any(
            node.attrs[name] in self._old and tf.float32 not in allowed
            for name, allowed in definition.allowed_dtypes.items()
        ) or any(port.dtype in self._old for port in (*definition.inputs, *definition.outputs)):
            reason = "the op does not take float32"
        elif node.op != "Cast" and _pairs_with_complex(node) and tf.float64 in self._old:
            reason = "its type goes with complex128"
        elif not self._owns_state and _touches_state(node):
            reason = "it uses a variable whose value is kept elsewhere; transform a SavedModel"
        elif self._module.is_live and node.overrides_gradient:
            reason = "its gradient is Python code that expects the old type"
        if reason:
            self._context.declined(node, reason)
        return reason is not None

    def _only_serves(self, node: Node, kept: set[Node]) -> bool:
        """Whether ``node`` casts between float32 and nodes that stay, and so is right."""
        if node.op != "Cast":
            return False
        (operand,), result = node.inputs, node.output
        if operand.dtype in self._new:
            return operand.node in kept and result.dtype not in self._new
        return bool(result.users) and kept.issuperset(result.users)


def _touches_state(node: Node) -> bool:
    if node.op in (*VARIABLE_DECLARATIONS, "RestoreV2", "SaveV2"):
        return True
    return any(map(is_handle, (*node.inputs, *node.outputs))) and not (
        node.op.startswith(("TensorArray", "Stack", "Iterator"))  # These last for one call.
    )


def _pairs_with_complex(node: Node) -> bool:
    """Such as Real or RFFT, as opposed to an op that only passes tensors on."""
    return any(item is tf.complex128 for item in node.attrs.values())


def _simplify_cast(node: Node) -> None:
    node.attrs["SrcT"] = node.inputs[0].dtype.base_dtype
    if node.attrs["SrcT"] == node.attrs["DstT"]:
        node.become("Identity", list(node.inputs), {"T": node.attrs["DstT"]})


def _cast_operands(
    node: Node, dtypes: list[tf.DType], casts: dict[tuple[Value, tf.DType], Value]
) -> None:
    operands = []
    for value, dtype in zip(node.inputs, dtypes, strict=True):
        if value.dtype.base_dtype != dtype:
            # A TF1 variable is read when its user runs.
            if (value, dtype) not in casts or value.is_ref:
                controls = node.controls if value.is_ref else ()
                builder = Builder(node.function, value.node.name, controls=controls)
                casts[value, dtype] = builder.cast(value, dtype)
            value = casts[value, dtype]
        operands.append(value)
    node.set_inputs(operands)
