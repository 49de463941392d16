"""Carrying ``tf.custom_gradient`` through a rewrite of a traced function.

A gradient function is a Python closure over tensors of the original graph, which the rewritten
graph cannot reach. So it is traced, and what it captures becomes further operands of the
IdentityN that marks it. Passes then keep those values like any others.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfx_passes._tf_private import call_with_captures, gradient_registry
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.ir import Function, Module, Node, Value
from tfx_passes.ops import traits

_numbers = itertools.count()


@dataclass(frozen=True)
class _Gradient:
    traced: Any
    differentiable: list[bool]  # For each of the IdentityN's own operands.
    # For each capture, its position among the operands, or its complement among the outputs;
    # None if it is no tensor of the rewritten graph.
    positions: list[int | None]

    def __call__(self, op: tf.Operation, upstream: Iterable[Any]) -> list[Any]:
        args = [
            tf.zeros_like(operand) if grad is None else tf.convert_to_tensor(grad)
            for grad, operand, wanted in zip(upstream, op.inputs, self.differentiable, strict=False)
            if wanted
        ]
        captures = [
            original if position is None else [*op.inputs, *reversed(op.outputs)][position]
            for original, position in zip(self.traced.captured_inputs, self.positions, strict=True)
        ]
        results = list(call_with_captures(self.traced, args, captures))
        return results + [None] * (len(op.inputs) - len(results))


class _Origins:
    """Which traced op each node came from, and which value each traced tensor became."""

    def __init__(self, module: Module, graphs: Mapping[Function, Any]) -> None:
        self.ops: dict[Node, tf.Operation] = {}
        self._values: dict[Function, dict[Any, Value]] = defaultdict(dict)
        self._calls = CallGraph(module)
        for function, graph in graphs.items():
            self._match(function, graph)

    def _match(self, function: Function, graph: Any) -> None:
        # Nodes are saved in the order of their ops; names can change on the way.
        inputs = {tensor.op for tensor in graph.inputs}
        ops = [op for op in graph.get_operations() if op not in inputs]
        op_of = dict(zip(function.nodes, ops, strict=False))
        if any(op.type != node.op and not node.callees() for node, op in op_of.items()):
            return
        values = {t.ref(): param for t, param in zip(graph.inputs, function.params, strict=False)}
        for node, op in op_of.items():
            values.update(zip((t.ref() for t in op.outputs), node.outputs, strict=False))
        values |= {o.ref(): values[i.ref()] for o, i in graph.captures if i.ref() in values}
        self.ops |= op_of
        self._values[function] = values

    def value_in(self, function: Function, tensor: tf.Tensor) -> Value | None:
        """``tensor`` as ``function`` sees it; one of an enclosing function is passed down."""
        values = self._values[function]
        if tensor.ref() not in values and tf.is_symbolic_tensor(tensor):
            region = self._calls.parent(function)
            outer = region and self.value_in(region.node.function, tensor)
            if region and outer:
                values[tensor.ref()] = function.params[region.capture(outer)]
        return values.get(tensor.ref())


class CustomGradients:
    """The custom gradients of one traced function."""

    def __init__(self) -> None:
        self._gradients: dict[bytes, _Gradient] = {}

    def detach(self, module: Module, graphs: Mapping[Function, Any]) -> None:
        """Free the gradients in ``module`` of the ``graphs`` that it was just loaded from."""
        marked = [
            node
            for function in graphs
            for node in function.nodes
            if node.op == "IdentityN" and node.has_custom_gradient
        ]
        if marked:
            origins = _Origins(module, graphs)
            for node in marked:
                if node in origins.ops:
                    self._detach_one(node, origins)

    def _detach_one(self, node: Node, origins: _Origins) -> None:
        op = origins.ops[node]
        differentiable = [t.dtype.is_floating or t.dtype.is_complex for t in op.inputs]
        specs = [
            tf.TensorSpec.from_tensor(t) for t in itertools.compress(op.inputs, differentiable)
        ]

        def gradient(*upstream: tf.Tensor) -> list[Any]:
            given = iter(upstream)
            closure = gradient_registry.lookup(node.attrs[traits.GRADIENT_MARK].decode())
            return list(
                closure(None, *(next(given) if wanted else None for wanted in differentiable))
            )

        try:
            traced = tf.function(gradient, autograph=False).get_concrete_function(*specs)
        except Exception:  # noqa: BLE001
            return  # It fails again, in the user's own words, if a gradient is ever asked for.
        positions: list[int | None] = []
        for capture in traced.captured_inputs:
            value = origins.value_in(node.function, capture)
            if value is None or value.node is node:
                positions.append(None if value is None else ~value.index)
            else:
                positions.append(len(node.inputs))
                node.add_input(value)
                node.add_output(*value.spec)
        mixing = _mixing_slots(traced)
        if plain := tuple(slot for slot in range(len(node.inputs)) if slot not in mixing):
            node.attrs[traits.ELEMENTWISE_GRADIENTS] = plain
        node.attrs["T"] = tuple(value.dtype for value in node.inputs)
        node.attrs[traits.GRADIENT_MARK] = mark = _new_mark()
        self._gradients[mark] = _Gradient(traced, differentiable, positions)
        _register(mark, self._gradients[mark], None)  # For passes that differentiate the IR.

    def mark_copies(self, module: Module) -> None:
        """Give each node its own mark, since saving traces one gradient for each mark."""
        for node in (node for function in module.functions() for node in function.nodes):
            if node.has_custom_gradient and (
                gradient := self._gradients.get(node.attrs[traits.GRADIENT_MARK])
            ):
                node.attrs[traits.GRADIENT_MARK] = mark = _new_mark()
                self._gradients[mark] = gradient

    def register(self, graphs: Iterable[Any]) -> None:
        """Register the gradients for the ops of the rewritten ``graphs``."""
        for op in (
            op for graph in graphs for op in graph.get_operations() if op.type == "IdentityN"
        ):
            mark = op.node_def.attr[traits.GRADIENT_MARK].s
            if mark in self._gradients:
                _register(mark, self._gradients[mark], op)


def _mixing_slots(traced: Any) -> list[int]:
    """The operands whose gradient is not an elementwise function of what the gradient is given."""
    mixed: set[tf.Operation] = set()
    for op in traced.graph.get_operations():
        is_source = op.type in ("Const", "Placeholder")
        is_plain = is_source or traits.is_elementwise(op.type)
        if not is_plain or any(tensor.op in mixed for tensor in op.inputs):
            mixed.add(op)
    found = [
        result if result is None else tf.nest.flatten(result, expand_composites=True)[0]
        for result in traced.structured_outputs
    ]
    return [slot for slot, result in enumerate(found) if result is not None and result.op in mixed]


def _new_mark() -> bytes:
    return f"RewrittenGradient-{next(_numbers)}".encode()


def _register(mark: bytes, gradient: _Gradient, marked: tf.Operation | None) -> None:
    @tf.RegisterGradient(mark.decode())
    def _(op: tf.Operation | None, *upstream: Any) -> list[Any]:
        return gradient(marked if op is None else op, upstream)  # Saving passes no op.
