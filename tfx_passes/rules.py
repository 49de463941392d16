"""Replacements written as ordinary TensorFlow code, traced once and spliced into the IR."""

import functools
import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfx_passes._tf_private import eager_mode
from tfx_passes.ir import Builder, Cloner, Function, Node, Tensor, Value, ancestors
from tfx_passes.ir.attrs import exact
from tfx_passes.ir.clone import deep_clone
from tfx_passes.ir.load import load_graph

__all__ = ["splice"]


@dataclass(frozen=True)
class _Operand:
    """All that a rule can see of a value."""

    dtype: tf.DType
    shape: tf.TensorShape
    constant: Tensor | None


@dataclass(frozen=True)
class _Literal:
    value: Any
    # 1, 1.0 and True are equal, and so are 0.0 and -0.0, but they trace differently.
    kind: type
    spelling: Hashable


@dataclass(frozen=True)
class _Nest:
    kind: type
    items: tuple[Hashable, ...]


@dataclass(frozen=True)
class _Trace:
    graph: Function
    params: list[Value]
    results: Any


def splice(builder: Builder, rule: Callable[..., Any], *args: Any, is_cached: bool = True) -> Any:
    """Add the ops of ``rule(*args)`` and return its results, with values in place of tensors.

    ``args`` may nest values in lists, tuples and named tuples; the rule gets tensors for them,
    and constants for small integer constants. Anything else is passed as it is and must be
    hashable. A rule whose trace is cached must depend on its arguments alone.

    Only what the results need is added. To keep an effect, such as an assertion, make a result
    wait for it or return its op, which comes back as a node.
    """
    operands: list[Value] = []
    trace = (_trace if is_cached else _trace.__wrapped__)(rule, _describe(args, operands))
    cloner = Cloner(
        builder.function, dict(zip(trace.params, operands, strict=True)), builder.prefix
    )
    for node in cloner.clone(trace.graph.nodes):
        node.map_callees(deep_clone)  # Later passes edit them; the cached ones must not change.
        node.device = builder.device
        node.add_controls(builder.controls)

    def result(item: Any) -> Any:
        if isinstance(item, Node):
            return cloner.node(item)
        if not isinstance(item, Value):
            return item
        value = cloner.value(item)
        return builder.identity(value) if builder.controls and item in trace.params else value

    return tf.nest.map_structure(result, trace.results)


def _describe(arg: Any, operands: list[Value]) -> Hashable:
    if isinstance(arg, list | tuple):
        return _Nest(type(arg), tuple(_describe(item, operands) for item in arg))
    if not isinstance(arg, Value):
        return _Literal(arg, type(arg), exact(arg))
    operands.append(arg)
    constant = arg.constant() if arg.dtype.is_integer else None
    return _Operand(
        arg.dtype.base_dtype, arg.shape, constant if constant and constant.is_small else None
    )


def _instantiate(description: Any, stand_ins: list[tf.Tensor]) -> Any:
    if isinstance(description, _Nest):
        items = [_instantiate(item, stand_ins) for item in description.items]
        kind = description.kind
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    if isinstance(description, _Literal):
        return description.value
    if description.constant is None:
        stand_ins.append(tf.raw_ops.Placeholder(dtype=description.dtype, shape=description.shape))
    else:
        stand_ins.append(tf.constant(description.constant.numpy(), description.dtype))
    return stand_ins[-1]


@functools.lru_cache(maxsize=4096)
def _trace(rule: Callable[..., Any], description: Hashable) -> _Trace:
    stand_ins: list[tf.Tensor] = []
    # A function graph always gets If and While. Under an empty graph and in eager mode, it
    # inherits no device, XLA context or gradient outputs from whatever the caller is tracing.
    with (
        tf.Graph().as_default(),
        eager_mode(),
        tf.__internal__.FuncGraph("rule").as_default() as traced,
    ):
        results = rule(*_instantiate(description, stand_ins))
    graph, _ = load_graph(traced.as_graph_def(add_shapes=True))
    by_name = {node.name: node for node in graph.nodes}

    def value_of(item: Any) -> Any:
        if isinstance(item, tf.Operation):
            return by_name[item.name]
        return by_name[item.op.name].outputs[item.value_index] if tf.is_tensor(item) else item

    params = [value_of(tensor) for tensor in stand_ins]
    results = tf.nest.map_structure(value_of, results)
    returned = [item for item in tf.nest.flatten(results) if isinstance(item, Value | Node)]
    used = ancestors(item.node if isinstance(item, Value) else item for item in returned)
    used -= {param.node for param in params}
    graph.nodes = {node: None for node in graph.nodes if node in used}
    return _Trace(graph, params, results)


def replace_by_rule(node: Node, rule: Callable[..., Any], *args: Any) -> list[Node]:
    """Put ``rule(*operands, *args)`` in the place of ``node``; return the new nodes."""
    count, builder = len(node.function.nodes), Builder.replacing(node)
    results: list[Value] = tf.nest.flatten(splice(builder, rule, *node.inputs, *args))
    results = [builder.identity(value) for value in results]
    for old, new in zip(node.outputs, results, strict=True):
        new.shape = new.shape.merge_with(old.shape)
    nodes = node.function.nodes
    added = list(itertools.islice(reversed(nodes), len(nodes) - count))[::-1]
    node.replace_with(results)
    return added
