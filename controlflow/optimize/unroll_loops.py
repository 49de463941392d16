"""The ``unroll-loops`` pass."""

from dataclasses import dataclass

import tensorflow as tf

from controlflow.optimize.blocks import repeated_body
from controlflow.optimize.counted import Trips
from controlflow.optimize.invariants import Invariants
from controlflow.optimize.region_pass import (
    UNROLLED,
    Analyses,
    RegionPass,
    is_left_to_executor,
    nodes_within,
)
from tfx_passes.analysis import costs
from tfx_passes.analysis.effects import Effects, is_handle
from tfx_passes.ir import Builder, Function, Loop, Value, region_of
from tfx_passes.ir.loop_edits import has_counter, prepend_counter, set_result
from tfx_passes.ops.state import is_blind_to_variables
from tfx_passes.passes.cleanup.inline import inline_function
from tfx_passes.rewriting.context import Context

# Nested loops multiply, so even unrolling that was asked for has a limit.
_MOST_NODES_EVER = 2**14
# The cost model's limits: the nodes of one unrolled body, the constants that may be stored again,
# and the least share of the time to be saved.
_MOST_NODES = 256
_MOST_BYTES = 2**14
_LEAST_GAIN = 0.05
_INHERITED = (
    "parallel_iterations",
    "_lower_using_switch_merge",
    "_xla_propagate_compile_time_consts",
)


@dataclass(frozen=True)
class UnrollLoops(RegionPass[Loop]):
    """Run several iterations in each trip round a loop, or all of them with no loop.

        for i < n: f(i)    ->    for i < n - n % 4, by 4: f(i); f(i + 1); f(i + 2); f(i + 3)
                                 for the remaining i: f(i)

    A loop of at most `full` iterations becomes straight code. Others take `factor` iterations a
    trip, if their count is known before they start; a loop is unrolled only once. Loops that draw
    random numbers stay, since copies of a seeded op would all draw the same. With `if-faster`,
    only innermost loops with cheap steps are unrolled, by as much as keeps the model small.
    """

    name = "unroll-loops"

    factor: int = 8
    full: int = 8
    if_faster: bool = False

    def __post_init__(self) -> None:
        if not (1 <= self.factor <= 1024 and 0 <= self.full <= 1024):
            raise ValueError("factor must be from 1 to 1024, and full from 0 to 1024")

    def rewrite(self, loop: Loop, analyses: Analyses, context: Context) -> None:
        node = loop.node
        if UNROLLED in node.attrs or (self.if_faster and not is_left_to_executor(loop, analyses)):
            return
        trips = Trips(loop, analyses)
        is_short = trips.static is not None and trips.static <= self.full
        if self.factor == 1 and not is_short:
            return
        if reason := _why_not(trips, analyses):
            context.declined(node, reason)
            return
        invariants = Invariants(trips, analyses)
        if self.if_faster:
            most = _affordable_copies(invariants, analyses)
        else:
            most = _MOST_NODES_EVER // max(len(list(nodes_within(loop))), 1)
        if trips.static is not None and trips.static <= min(self.full, most):
            block = repeated_body(invariants, trips.static, analyses)
            inline_function(node, block, loop.operands, Effects())
            context.changed("loops removed")
        elif (factor := min(self.factor, most, trips.static or most)) > 1:
            _unroll(trips, invariants, factor, analyses)
            context.changed("loops unrolled")
        elif most <= 1:
            context.declined(node, "it would gain too little for the nodes that it would add")


def _why_not(trips: Trips, analyses: Analyses) -> str | None:
    if not trips.is_counted:
        return "its number of iterations is not known before it starts"
    for node in nodes_within(trips.loop):
        effect = analyses.effects.of(node)
        has_own_state = effect.varies or (effect.opaque and not any(map(is_handle, node.inputs)))
        if has_own_state and not region_of(node) and not is_blind_to_variables(node.op):
            return f"{node.op} node {node.name!r} has a state that its copies would not share"
    return None


def _affordable_copies(invariants: Invariants, analyses: Analyses) -> int:
    loop, model = invariants.loop, analyses.costs
    nodes = list(nodes_within(loop))
    constants = sum(node.attrs["value"].stored_bytes for node in nodes if node.op == "Const")
    if constants > _MOST_BYTES or any(isinstance(region_of(node), Loop) for node in nodes):
        return 1
    once = [*loop.cond.nodes, *(n for n in loop.body.nodes if n in invariants.movable)]
    overhead = model.plumbing(loop) + model.of_all(once) + costs.DISPATCH
    if overhead < _LEAST_GAIN * (overhead + model.of_all(loop.body.nodes)):
        return 1
    size = sum(node.op != "Identity" for node in nodes) - len(once)
    return max(_MOST_NODES // max(size, 1), 1)


def _unroll(trips: Trips, invariants: Invariants, factor: int, analyses: Analyses) -> None:
    """Put a loop over blocks of iterations before the loop, which is left with the remainder."""
    loop, node = trips.loop, trips.loop.node
    builder = Builder(node.function, node.name, node.device)
    maximum = loop.operands[1] if has_counter(loop) else builder.constant(-1)
    maximum, size = builder.cast(maximum, tf.int32), builder.constant(factor)
    count = builder.op("FloorDiv", trips.build_count(), size)

    block = repeated_body(invariants, factor, analyses)
    cond = Function(f"{loop.cond.name}_unrolled")
    for param in block.params:
        cond.add_param_like(param)
    blocks = Loop(builder.loop(cond, block, loop.operands))
    blocks.node.name = f"{node.name}_unrolled"
    blocks.node.attrs.update((k, v) for k, v in node.attrs.items() if k in _INHERITED)
    blocks.node.add_controls(node.controls)
    outputs = list(blocks.node.outputs)
    limit = blocks.capture(count)
    # The gradient reserves room for as many iterations as the maximum says; -1 stays -1.
    most_blocks = builder.op("AddV2", builder.op("FloorDiv", maximum, size), builder.constant(1))
    _count_anew(blocks, builder.op("Minimum", maximum, most_blocks))
    cond.exit.add_input(Builder(cond).op("Less", cond.params[0], cond.params[limit + 2]))

    node.set_inputs(
        operand if loop.is_invariant(slot) else outputs[slot]
        for slot, operand in enumerate(loop.operands)
    )
    node.add_controls([blocks.node])
    if trips.static is None:
        _count_anew(loop, builder.op("Minimum", maximum, size))
    else:
        rest = repeated_body(invariants, trips.static % factor, analyses)
        inline_function(node, rest, loop.operands, Effects())


def _count_anew(loop: Loop, maximum: Value) -> None:
    """The gradient takes slot 0 for the number of trips, which the old counter no longer is."""
    waited_for = list(loop.body.exit.controls)
    prepend_counter(loop)
    loop.node.set_input(1, maximum)
    set_result(loop, 0, Builder(loop.body, controls=waited_for).identity(loop.body.results[0]))
    loop.node.attrs[UNROLLED] = True
