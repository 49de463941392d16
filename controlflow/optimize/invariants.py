"""The nodes of a loop that no iteration changes, and copies of them before the loop."""

import functools
from collections.abc import Iterable

import tensorflow as tf

from controlflow.optimize.counted import Trips
from controlflow.optimize.region_pass import Analyses, is_plain, nodes_within
from controlflow.optimize.speculate import Speculator, needs_shield
from tfx_passes.analysis.effects import resource_root
from tfx_passes.analysis.speculation import is_differentiable, may_fail, promises_no_more
from tfx_passes.ir import Builder, Cloner, Node, Value, region_of
from tfx_passes.ops.state import is_blind_to_variables


class Invariants:
    """``movable`` nodes can run before the loop; ``stuck`` ones have invariant operands too."""

    def __init__(self, trips: Trips, analyses: Analyses) -> None:
        self.loop = loop = trips.loop
        self._trips, self._analyses = trips, analyses
        self._effect = analyses.effects.of(loop.node)
        self._differentiated = analyses.differentiated(loop.body)
        operands = {
            function.params[slot]: operand
            for slot, operand in enumerate(loop.operands)
            for function in loop.functions
            if loop.is_invariant(slot)
            and promises_no_more(function.params[slot], analyses.shapes[operand])
        }
        self.values: set[Value] = set(operands)
        self.movable: dict[Node, None] = {}  # Producers first.
        self.stuck: dict[Node, str] = {}
        for function in loop.functions:
            for node in function.sorted_nodes():
                if node.outputs and self.values.issuperset(node.inputs):
                    if reason := self.why_stuck(node):
                        self.stuck[node] = reason
                    else:
                        self.movable[node] = None
                        self.values.update(node.outputs)
        self.cloner = Cloner(loop.node.function, operands, f"{loop.node.name}/")
        is_taken = None if trips.static else trips.build_runs
        self._speculator = Speculator(self.cloner, self._differentiated, is_taken)

    def why_stuck(self, node: Node) -> str | None:
        """Why a node cannot run before the loop even if its operands are there."""
        effect = self._analyses.effects.of(node)
        if not is_plain(node):
            return "it has a gradient or a mark of its own"
        if node.op == "ReadVariableOp":
            if self.may_write(node.inputs[0]):
                return "the loop may write the variable"
        elif not effect.is_pure:
            return "it has an effect, or may give another result each time"
        is_sure_to_run = node.function is self.loop.cond or bool(self._trips.static)
        if not is_sure_to_run and may_fail(node, self._analyses.shapes):
            return "it could fail, and the loop may run zero times"
        if self._effect.must_run and may_fail(node, self._analyses.shapes):
            return "it could fail before the loop's effects have happened"
        if not self._trips.is_pure and needs_shield(node, self._differentiated):
            return "its gradient could be NaN if the loop runs zero times"
        return None

    def may_write(self, handle: Value) -> bool:
        """Whether the loop can change the variable behind a handle of its body or condition."""
        if not self._effect.must_run:
            return False
        origins = self._analyses.aliases.origins(handle)
        return None in origins or None in self._written or not origins.isdisjoint(self._written)

    @functools.cached_property
    def _written(self) -> set[object]:
        """The origins of all that the loop writes, with None if that can be anything."""
        for node in nodes_within(self.loop) if self._effect.opaque else ():
            effect = self._analyses.effects.of(node)
            if region_of(node) or is_blind_to_variables(node.op):
                continue
            roots = (resource_root(handle).node for handle in effect.writes)
            if effect.opaque or any(root in node.function.nodes for root in roots):
                return {None}
        handles = self._effect.writes | self._effect.escapes
        return set().union(*map(self._analyses.aliases.origins, handles))

    @functools.cached_property
    def builder(self) -> Builder:
        """For nodes before the loop that wait for all that the loop waits for."""
        node = self.loop.node
        builder = Builder(node.function, node.name, node.device)
        builder.controls = [builder.barrier(node.predecessors())]
        return builder

    def before_loop(self, values: Iterable[Value]) -> list[Value]:
        """Invariant values as computed before the loop."""
        values = list(values)
        missing, pending = set(), list(values)
        while pending:
            value = pending.pop()
            if value not in self.cloner.values and value.node not in missing:
                missing.add(value.node)
                pending += value.node.inputs
        self.copy_out(node for node in (self.movable if missing else ()) if node in missing)
        return [self.cloner.value(value) for value in values]

    def copy_out(self, nodes: Iterable[Node]) -> None:
        """Copy nodes whose operands ``cloner`` knows."""
        for copy in self._speculator.clone(nodes):
            copy.device = copy.device or self.loop.node.device
            if copy.op != "Const":
                copy.add_controls(self.builder.controls)
            if copy.op == "ReadVariableOp":  # Later writes wait for the loop.
                self.loop.node.add_controls([copy])

    def as_operand(self, inner: Value, outer: Value) -> Value:
        """``outer``, to be passed in for ``inner``.

        A loop gives each operand a gradient, if only of zeros. That must not reach ops that had
        none before, which may have no gradient at all.
        """
        if inner in self._differentiated or not is_differentiable(inner):
            return outer
        return outer if outer.dtype is tf.resource else self.builder.op("StopGradient", outer)
