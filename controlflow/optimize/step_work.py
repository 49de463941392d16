"""The work in a loop that depends on the iteration's number but on no earlier iteration."""

import functools
from collections.abc import Collection

import tensorflow as tf

from controlflow.optimize import batching
from controlflow.optimize.counted import Induction, Trips, induction
from controlflow.optimize.invariants import Invariants
from controlflow.optimize.region_pass import Analyses, is_plain
from controlflow.optimize.rows import Rows, rows_read_by
from tfx_passes.analysis.shapes.facts import static
from tfx_passes.analysis.speculation import checks_values, shapes_fit
from tfx_passes.ir import Builder, Node, Value
from tfx_passes.ir.loop_edits import add_counter, has_counter
from tfx_passes.rules import splice


def why_not_batchable(trips: Trips) -> str | None:
    if trips.linear is None:
        return "its number of iterations is not known before it starts"
    if not trips.is_sized:
        return "its number of iterations is neither a constant nor a dimension of an input"
    return None


class StepWork:
    """Sorts the body's values. ``why_not_batchable`` must have no objection to the loop.

    A value is ``batched`` if it can be computed for all iterations at once, and ``uniform`` if it
    is the same in all. Every iteration is sure to run, so only ops that could fail on no rows at
    all, or before one of the loop's effects, are left out.
    """

    def __init__(self, trips: Trips, analyses: Analyses) -> None:
        assert trips.linear is not None
        self.loop = loop = trips.loop
        self._trips, self._analyses = trips, analyses
        self._has_effects = analyses.effects.of(loop.node).must_run
        self.invariants = Invariants(trips, analyses)
        self.uniform = set(self.invariants.values)
        counters = ((param, induction(loop, param, analyses)) for param in loop.body.params)
        self.counters: dict[Value, Induction] = {p: found for p, found in counters if found}
        self.batched = set(self.counters)
        self.rows: dict[Node, Rows] = {}
        self.nodes: dict[Node, None] = {}  # Those that are not simply invariant, producers first.
        for node in loop.body.sorted_nodes():
            if node in self.invariants.movable or not node.outputs or not is_plain(node):
                continue
            rows = rows_read_by(node, self.invariants, trips.linear, analyses)
            if rows and (rows.is_to_the_end or not self._has_effects):
                self.rows[node] = rows
                kind = self.batched
            elif self._is_uniform(node):
                kind = self.uniform
            elif self._can_batch(node):
                kind = self.batched
            else:
                continue
            kind.update(node.outputs)
            self.nodes[node] = None

    def _is_uniform(self, node: Node) -> bool:
        if node.op == "Shape" and node.inputs[0] in self.batched:
            return True
        return self.uniform.issuperset(node.inputs) and not self.invariants.why_stuck(node)

    def _can_batch(self, node: Node) -> bool:
        is_batched = [value in self.batched for value in node.inputs]
        if not any(is_batched) or not all(
            v in self.batched or v in self.uniform for v in node.inputs
        ):
            return False
        shapes = self._analyses.shapes
        return (
            batching.can_batch(node, is_batched, shapes)
            and shapes_fit(node, shapes)
            and not (self._has_effects and checks_values(node))
        )

    def needed_for(self, values: Collection[Value]) -> list[Node]:
        """The members of ``nodes`` that compute ``values``, producers first."""
        needed = {value.node for value in values}
        for node in reversed(self.nodes):
            if node in needed and node not in self.rows:
                needed.update(value.node for value in node.inputs)
        return [node for node in self.nodes if node in needed]

    @functools.cached_property
    def count(self) -> Value:
        return self._trips.build_count()

    def build(self, values: Collection[Value]) -> list[Value]:
        """Batched or uniform ``values`` for all iterations, in order, computed before the loop."""
        invariants, needed = self.invariants, self.needed_for(values)
        built = invariants.cloner.values
        used = [*values, *(v for node in needed if node not in self.rows for v in node.inputs)]
        invariants.before_loop(value for value in used if value in invariants.values)
        for param in [value for value in dict.fromkeys(used) if value in self.counters]:
            slot, _, step = self.counters[param]
            start = self.loop.operands[slot]
            built[param] = splice(invariants.builder, _counting, start, step, self.count)
        for node in needed:
            self._build(node, built)
        return [
            built[value]
            if value in self.batched
            else splice(invariants.builder, batching.repeated, built[value], self.count)
            for value in values
        ]

    def read_from(self, batches: dict[Value, Value], may_add_lists: bool = True) -> None:
        """Have the body read each of some values from its rows for all iterations."""
        loop, outside = self.loop, Builder(self.loop.node.function, self.loop.node.name)
        counts = has_counter(loop) and loop.operands[0].dtype is tf.int32
        counter = loop.body.params[0 if counts else add_counter(loop, outside.constant(0))]
        for value, rows in batches.items():
            dims = [-1 if size is None else size for size in rows.shape[1:]]
            rows = self.invariants.as_operand(value, rows)
            if may_add_lists:
                rows = outside.op("TensorListFromTensor", rows, outside.constant(dims, tf.int32))
            param, body = loop.body.params[loop.capture(rows)], Builder(loop.body)
            # Effects may have been ordered through the node.
            inside = Builder(loop.body, value.node.name, controls=[value.node])
            if may_add_lists:
                shape = body.constant(dims, tf.int32)
                item = inside.op(
                    "TensorListGetItem", param, counter, shape, element_dtype=value.dtype
                )
            else:
                item = inside.op("GatherV2", param, counter, body.constant(0))
            value.replace_uses(item)

    def _build(self, node: Node, built: dict[Value, Value]) -> None:
        outer, shapes = self.invariants.builder, self._analyses.shapes
        name = f"{self.loop.node.name}/{node.name.rpartition('/')[2]}"
        builder = Builder(outer.function, name, node.device or outer.device)
        is_batched = [value in self.batched for value in node.inputs]
        if node in self.rows:
            results = [self.rows[node].build(self.invariants, self.count)]
        elif not any(is_batched):
            self.invariants.copy_out([node])
            return
        elif node.op == "Shape":
            built[node.output] = splice(
                builder, _row_shape, built[node.inputs[0]], node.output.dtype
            )
            return
        else:
            if checks_values(node):
                builder.controls = outer.controls
            operands = [built[value] for value in node.inputs]
            site = batching.Site(node, operands, is_batched, self.count, builder, shapes)
            results = list(batching.batch(site))
            if node.op == "ResourceGather":  # Later writes wait for the loop.
                self.loop.node.add_controls([results[0].node])
        for value, result in zip(node.outputs, results, strict=True):
            known = tf.TensorShape([self._trips.static, *static(shapes[value].dims or ())])
            built[value] = builder.identity(result)
            built[value].shape = known.merge_with(result.shape)


def _counting(start: tf.Tensor, step: int, count: tf.Tensor) -> tf.Tensor:
    return start + step * tf.cast(tf.range(count), start.dtype)


def _row_shape(rows: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.shape(rows, dtype)[1:]
