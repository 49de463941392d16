"""A copy of some nodes as a module, around which TensorFlow can then take a gradient."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfx_passes._tf_private import call_with_captures, copy_handle_data
from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.speculation import is_differentiable
from tfx_passes.formats.function.traced import load_module
from tfx_passes.ir import Builder, Cloner, Function, Module, Node, Signature, Value
from tfx_passes.ir.clone import deep_clone
from tfx_passes.ir.module import callees_first
from tfx_passes.passes.cleanup.inline import Inline
from tfx_passes.passes.cleanup.prune import Prune
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass
from tfx_passes.rewriting.report import PassReport
from tfx_passes.rules import splice

# On a StopGradient that holds only for the gradient that is being taken.
_BARRIER = "_tfx_barrier"


def _barred(value: Value) -> Value:
    if not is_differentiable(value) or value.dtype is tf.resource:
        return value
    barrier = Builder(value.node.function).node("StopGradient", value)
    barrier.attrs[_BARRIER] = True
    return barrier.output


def bar(value: Value) -> None:
    """Have the gradient take ``value`` for a constant."""
    barred = _barred(value)
    value.replace_uses(barred, skip=[barred.node])


class Piece:
    """Its operands start with the ``sources``. Its results are the ``targets`` and the ``others``.

    TensorFlow differentiates a function as a whole, so all that lies off the way from the sources
    to the targets is barred: it may have no gradient, or make NaN of a zero one.
    """

    def __init__(
        self, nodes: Sequence[Node], sources: list[Value], targets: list[Value], others: list[Value]
    ) -> None:
        function, members, effects = Function("forward"), set(nodes), Effects()
        read = [*(value for node in nodes for value in node.inputs), *targets, *others]
        self._operands = list(
            dict.fromkeys([*sources, *(v for v in read if v.node not in members)])
        )
        cloner = Cloner(
            function, {value: function.add_param_like(value) for value in self._operands}
        )
        for copy in cloner.clone(nodes):
            copy.map_callees(deep_clone)
            for before in [before for before in copy.controls if before not in function.nodes]:
                copy.remove_control(before)
        results = [*map(cloner.value, targets), *(_barred(cloner.value(v)) for v in others)]
        function.exit.set_inputs(map(Builder(function).identity, results))
        function.exit.add_controls(cloner.node(n) for n in nodes if effects.of(n).must_run)
        inputs = {str(slot): param for slot, param in enumerate(function.params)}
        signature = Signature(inputs, {str(slot): slot for slot in range(len(results))})
        self.module = Module(function, {"function": signature}, is_live=True)
        self.copies, self._source_count = cloner.nodes, len(sources)

    def prepare(self, passes: Iterable[Pass], context: Context) -> list[PassReport]:
        own = dataclasses.replace(context, module=self.module, analyses={})
        return [step.run_as_step(own) for step in (Inline(), Prune(), *passes)][2:]

    def _bar_what_stays(self) -> None:
        graph = self.module.graph
        moving = set(graph.params[: self._source_count])
        for node in [*graph.sorted_nodes(), graph.exit]:
            if node is graph.exit or not moving.isdisjoint(node.inputs):
                moving.update(filter(is_differentiable, node.outputs))
                node.set_inputs(
                    [v if v in moving or v.constant() else _barred(v) for v in node.inputs]
                )

    def used_by(self, builder: Builder, rule: Callable[..., Any], *args: Any) -> Any:
        """Splice in ``rule(results, operands, *args)``, after a call of this piece."""
        self._bar_what_stays()
        function, before = load_module(self.module), set(builder.function.nodes)

        def call(operands: list[tf.Tensor], *rest: Any) -> Any:
            for param, operand in zip(function.inputs, operands, strict=True):
                copy_handle_data(param, operand)
            return rule(list(call_with_captures(function, operands, [])), operands, *rest)

        results = splice(builder, call, self._operands, *args, is_cached=False)
        called = [
            f for node in builder.function.nodes if node not in before for f in node.callees()
        ]
        for node in (node for callee in callees_first(called) for node in callee.nodes):
            if _BARRIER in node.attrs:
                node.become("Identity", list(node.inputs), {"T": node.output.dtype})
        return results


def dense_gradients(ys: Any, xs: list[tf.Tensor], upstream: Any = None) -> list[tf.Tensor]:
    found = tf.gradients(ys, xs, upstream, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    return [tf.convert_to_tensor(gradient) for gradient in found]
