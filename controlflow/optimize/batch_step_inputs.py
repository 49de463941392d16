"""The ``batch-step-inputs`` pass."""

from dataclasses import dataclass

import tensorflow as tf

from controlflow.optimize.counted import Trips
from controlflow.optimize.region_pass import Analyses, RegionPass, is_left_to_executor
from controlflow.optimize.step_work import StepWork, why_not_batchable
from tfx_passes.analysis import costs
from tfx_passes.ir import Loop, Node, Value
from tfx_passes.rewriting.context import Context

# Putting a row into a list and reading it back.
_LIST_READ = costs.DISPATCH + costs.HANDOVER
# A batched result has left the cache by the time that it is read.
_COLD_ELEMENT = 2 * costs.ELEMENT
# For a batch of unknown size: the loss on a large one is greater than the gain on a small one.
_LARGE_BATCH = 16
# With fewer iterations, setting up costs more than it saves.
_FEWEST_TRIPS = 8


@dataclass(frozen=True)
class BatchStepInputs(RegionPass[Loop]):
    """Do what depends only on this step's input for all steps at once, before the loop.

        for t: h = tanh(x[t] @ w + h @ u)    ->    p = x @ w; for t: h = tanh(p[t] + h @ u)

    The number of steps must be a constant or a dimension of an input. The batched results are all
    in memory at once, and may be rounded differently. With `if-faster`, work moves only if its
    results are small beside the overhead that is saved.
    """

    name = "batch-step-inputs"

    if_faster: bool = False

    def rewrite(self, loop: Loop, analyses: Analyses, context: Context) -> None:
        trips = Trips(loop, analyses)
        if self.if_faster and (
            not is_left_to_executor(loop, analyses)
            or (trips.static or _FEWEST_TRIPS) < _FEWEST_TRIPS
        ):
            return
        if reason := why_not_batchable(trips):
            if not self.if_faster:
                context.declined(loop.node, reason)
            return
        work = StepWork(trips, analyses)
        values = self._wanted(work, analyses)
        if not values:
            return
        if self.if_faster and _gain(work, values, analyses) <= 0:
            context.declined(loop.node, "its steps are too large to gain from batching")
            return
        # TensorFlow cannot vectorize the gradient of a loaded loop that carries a list.
        has_lists = any(value.dtype is tf.variant for value in loop.operands)
        batches = dict(zip(values, work.build(values), strict=True))
        work.read_from(batches, may_add_lists=has_lists or analyses.module.is_live)
        context.changed("values batched", len(values))

    def _wanted(self, work: StepWork, analyses: Analyses) -> list[Value]:
        """The batched values that the rest of the body is to read."""
        from_data = set(work.rows)
        for node in work.nodes:
            if any(value.node in from_data for value in node.inputs):
                from_data.add(node)
        body = work.loop.body
        read = {
            v for node in (*body.nodes, body.exit) if node not in work.nodes for v in node.inputs
        }
        wanted = []
        for node in reversed(work.nodes):
            used = [value for value in node.outputs if value in read]
            # Arithmetic on the counter stays, for the loop has to remain a counted one.
            is_work = node.op not in ("Identity", "TensorListGetItem") and all(
                value in work.batched and (node in from_data or value.dtype.is_floating)
                for value in used
            )
            if used and is_work and not self._is_cheaper_inside(node, used, work, read, analyses):
                wanted += used
            elif used:
                read.update(node.inputs)
        return wanted[::-1]

    def _is_cheaper_inside(
        self, node: Node, used: list[Value], work: StepWork, read: set[Value], analyses: Analyses
    ) -> bool:
        """As a Split is: one read and the op, instead of a read for each part."""
        if not self.if_faster or node in work.rows:
            return False
        operands = {value for value in node.inputs if value in work.batched} - read
        return analyses.costs.overhead(node) <= _LIST_READ * (len(used) - len(operands))


def _gain(work: StepWork, values: list[Value], analyses: Analyses) -> float:
    model, nodes = analyses.costs, work.needed_for(values)
    saved = sum(model.overhead(node) for node in nodes if node.op != "Identity")
    # Indexing a tensor also takes the ops that spell out the subscript.
    saved += sum(
        3 * costs.DISPATCH for node in nodes if node in work.rows and node.op == "StridedSlice"
    )
    stored = [*values, *(v for node in nodes if node not in work.rows for v in node.outputs)]
    elements = sum(model.elements(value, _LARGE_BATCH) for value in stored)
    return saved - _LIST_READ * len(values) - _COLD_ELEMENT * elements / 2
