"""The ``vectorize-maps`` pass."""

import math
from collections import Counter
from dataclasses import dataclass

import tensorflow as tf

from controlflow.optimize.counted import Trips, induction, linear
from controlflow.optimize.region_pass import Analyses, RegionPass, is_left_to_executor, is_plain
from controlflow.optimize.rows import Sweep
from controlflow.optimize.step_work import StepWork, why_not_batchable
from tfx_passes.analysis.shapes import Symbol
from tfx_passes.ir import Builder, Loop, Node, Value, ancestors
from tfx_passes.rewriting.context import Context

# Above this many elements an op outweighs its dispatch, and a map saves memory.
_LARGEST_STEP = 2**13


@dataclass(frozen=True)
class _Filled:
    """A list that the loop fills from end to end."""

    maker: Node
    item: Value
    is_reversed: bool


@dataclass(frozen=True)
class VectorizeMaps(RegionPass[Loop]):
    """Replace a loop whose iterations are independent by ops on all rows at once.

        map_fn(lambda row: tanh(row @ w), x)    ->    tanh(x @ w)

    The loop must fill lists and do nothing else, with elementwise ops, products, convolutions,
    reductions, gathers and rearrangements. The intermediate results of all rows are in memory at
    once, and may be rounded differently. With `if-faster`, loops whose steps make large tensors
    stay.
    """

    name = "vectorize-maps"

    if_faster: bool = False

    def rewrite(self, loop: Loop, analyses: Analyses, context: Context) -> None:
        if self.if_faster and not is_left_to_executor(loop, analyses):
            return
        trips = Trips(loop, analyses)
        lists = _filled_lists(trips, analyses)
        if isinstance(lists, str):
            if not self.if_faster:  # Most loops are no maps.
                context.declined(loop.node, lists)
            return
        work, items = StepWork(trips, analyses), [filled.item for filled in lists.values()]
        reason = _why_not(work, items, analyses)
        if reason is None and self.if_faster and _is_large(work, items, analyses):
            reason = "its steps are large, so all of them at once would mostly take more memory"
        if reason:
            context.declined(loop.node, reason)
        else:
            _replace(work, lists)
            context.changed("loops vectorized")


def _filled_lists(trips: Trips, analyses: Analyses) -> dict[int, _Filled] | str:
    """The lists by slot, or why the loop is no map."""
    loop, effect = trips.loop, analyses.effects.of(trips.loop.node)
    if effect.must_run or effect.varies:
        return "it has effects or draws random numbers"
    if reason := why_not_batchable(trips):
        return reason
    lists = {}
    for slot, param in enumerate(loop.body.params):
        is_simple = loop.is_invariant(slot) or induction(loop, param, analyses)
        if loop.node.outputs[slot].users and not is_simple:
            filled = filled_list(trips, slot, analyses)
            if filled is None:
                return f"{param.node.name!r} is neither a counter nor a list that it fills in order"
            lists[slot] = filled
    return lists


def filled_list(trips: Trips, slot: int, analyses: Analyses) -> _Filled | None:
    loop, count = trips.loop, trips.linear
    maker, write = loop.operands[slot].source().node, loop.body.results[slot].source().node
    if count is None or (maker.op, write.op) != ("TensorListReserve", "TensorListSetItem"):
        return None
    items, index, item = write.inputs
    sweep = Sweep.of(induction(loop, index, analyses), count)
    is_whole = sweep and sweep.start == 0 and linear(maker.inputs[1], analyses).exceeds(count) == 0
    if not (sweep and is_whole and is_plain(maker) and is_plain(write)):
        return None
    is_own = items.source() is loop.body.params[slot] and item.dtype is not tf.variant
    return _Filled(maker, item, sweep.is_reversed) if is_own else None


def _why_not(work: StepWork, items: list[Value], analyses: Analyses) -> str | None:
    body = work.loop.body
    checks = [node for node in body.nodes if node.op == "EnsureShape" and node.control_users]
    known = work.batched | work.uniform
    needed = ancestors([*checks, *(item.node for item in items if item not in known)])
    for node in body.sorted_nodes():
        if node in needed and not known.issuperset(node.outputs) and node.op != "NoOp":
            if any(v in body.params and v not in known for v in node.inputs):
                return f"{node.name!r} depends on an earlier iteration"
            return f"{node.op} node {node.name!r} cannot be run for all rows at once"
    if checks or not known.issuperset(items):
        return "it checks a shape, or stores a value from an earlier iteration"
    if any(analyses.shapes[item].dims is None for item in items):
        return "the rank of what it stores is not known"
    return None


def _is_large(work: StepWork, items: list[Value], analyses: Analyses) -> bool:
    """A run-time dimension counts as large if a step has it more often than its rows do."""

    def run_time_dims(value: Value) -> Counter[Symbol | None]:
        return Counter(d for d in analyses.shapes[value].dims or () if not isinstance(d, int))

    nodes = work.needed_for(items)
    stored = [run_time_dims(v) for v in (*items, *(n.output for n in nodes if n in work.rows))]
    for value in (v for node in nodes for v in node.outputs if v in work.batched):
        dims, varying = analyses.shapes[value].dims or (), run_time_dims(value)
        if math.prod(d for d in dims if isinstance(d, int)) > _LARGEST_STEP:
            return True
        if varying and not any(varying <= other for other in stored):
            return True
    return False


def _replace(work: StepWork, lists: dict[int, _Filled]) -> None:
    loop, node = work.loop, work.loop.node
    batches = work.build([filled.item for filled in lists.values()])
    builder = Builder(node.function, node.name, node.device)
    builder.controls = [builder.barrier(node.predecessors())]
    for (slot, filled), rows in zip(lists.items(), batches, strict=True):
        if filled.is_reversed:
            rows = builder.op("ReverseV2", rows, builder.constant([0]))
        replace_list(node.outputs[slot], rows, filled.maker, builder)
    for slot, output in enumerate(node.outputs):
        counter = work.counters.get(loop.body.params[slot])
        if output.users and counter:
            steps = builder.cast(work.count, output.dtype)
            distance = builder.op("Mul", steps, builder.constant(counter.step, output.dtype))
            output.replace_uses(builder.op("AddV2", loop.operands[slot], distance))
        elif output.users:
            output.replace_uses(builder.identity(loop.operands[slot]))
    node.retire()


def replace_list(items: Value, rows: Value, maker: Node, builder: Builder) -> None:
    aliases = [items]
    for alias in aliases:
        for user in list(alias.users):
            if user.op == "Identity" and is_plain(user):
                aliases.append(user.output)
            elif user.op == "TensorListStack" and is_plain(user):
                # The stack's own control edges and declared shape stay with it.
                user.add_controls([alias.node])
                user.become("Identity", [rows], {"T": rows.dtype})
    items.replace_uses(builder.op("TensorListFromTensor", rows, maker.inputs[0]))
