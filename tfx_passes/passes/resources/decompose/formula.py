"""What the table holds for each op."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfx_passes.analysis.effects import resource_root
from tfx_passes.ir import Node, Value
from tfx_passes.ir.attrs import UNKNOWN_SHAPE

Tensors = tuple[tf.Tensor, ...]


@dataclass(frozen=True)
class Formula:
    """An op on variables as a function on tensors.

    ``compute`` takes the op's operands in order, with each variable's value for its handle, and
    the attributes that it needs by keyword. It returns the next value of each variable (the very
    tensor that it was given, if that does not change), then the op's results other than references.
    """

    compute: Callable[..., Tensors]
    # The reason, if ``compute`` cannot stand in for this node.
    why_not: Callable[[Node], str | None] = lambda node: None
    # Attributes that it takes besides those that its signature names.
    further_options: tuple[str, ...] = ()

    def options(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Those of ``attrs`` that ``compute`` takes."""
        names = (*(self.compute.__kwdefaults__ or ()), *self.further_options)
        return {name: attrs[name] for name in names if name in attrs}


def variable_dtype(node: Node) -> tf.DType | None:
    """What the node's variables hold, if the graph says."""
    handle = node.inputs[0]
    if handle.is_ref:
        return handle.dtype.base_dtype
    if node.op.startswith("Rng"):
        return tf.int64
    held = _held(handle)
    return node.attrs.get("dtype", node.attrs.get("T", held[0] if held else None))


def unless_numeric(node: Node) -> str | None:
    dtype = variable_dtype(node)
    if dtype is not None and (dtype.is_integer or dtype.is_floating or dtype.is_complex):
        return None
    return f"no op on tensors does the same for {dtype.name if dtype else 'this dtype'}"


def unless_movable(node: Node) -> str | None:
    return None if variable_dtype(node) in (tf.bool, tf.string) else unless_numeric(node)


def variable_shape(handle: Value) -> tf.TensorShape:
    if handle.is_ref:
        return handle.shape
    held = _held(handle)
    return held[1] if held else UNKNOWN_SHAPE


def _held(handle: Value) -> tuple[tf.DType, tf.TensorShape] | None:
    root = resource_root(handle)
    if root.node.op == "VarHandleOp":
        return root.node.attrs["dtype"], root.node.attrs["shape"]
    return next(iter(handle.handle_data or root.handle_data), None)
