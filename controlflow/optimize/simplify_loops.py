"""The ``simplify-loops`` pass."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass

from controlflow.optimize.counted import Trips
from controlflow.optimize.region_pass import Analyses, RegionPass, is_plain
from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.trip_counts import conjuncts
from tfx_passes.ir import Builder, Function, Loop, Tensor, Value
from tfx_passes.ir.attrs import exact
from tfx_passes.ir.loop_edits import has_counter, set_result
from tfx_passes.passes.cleanup.inline import inline_function
from tfx_passes.rewriting.context import Context


@dataclass(frozen=True)
class SimplifyLoops(RegionPass[Loop]):
    """Carry less through a loop, test less in its condition, and drop trivial loops.

        while i < n and t < n: i += 1; t += d; f(t)    ->    while i < n: i += 1; f(i)
        (with i = t = 0 and d = 1 on entry)

    Carries that are always equal become one, small constants move inside, and dead carries go.
    A test that another one implies is dropped. A loop that runs once or never becomes straight
    code. The iteration counter and the maximum, which gradients need, stay.
    """

    name = "simplify-loops"

    def rewrite(self, loop: Loop, analyses: Analyses, context: Context) -> None:
        trips = Trips(loop, analyses)
        if trips.static == 0:
            node = loop.node
            builder = Builder(node.function, node.name, node.device, node.predecessors())
            node.replace_with([builder.identity(value) for value in loop.operands])
            context.changed("loops removed")
        elif trips.static == 1:
            inline_function(loop.node, loop.body, loop.operands, analyses.effects)
            context.changed("loops removed")
        else:
            context.changed("tests removed", _drop_implied_tests(loop, trips))
            context.changed("carries simplified", _simplify_invariants(loop))
            context.changed("carries merged", _merge_equal_carries(loop, analyses.effects))


def _drop_implied_tests(loop: Loop, trips: Trips) -> int:
    kept = [*(bound.test for bound in trips.bounds), *trips.other_tests]
    dropped = len(list(conjuncts(loop.cond.results[0]))) - len(kept) if kept else 0
    if dropped:
        both = functools.partial(Builder(loop.cond).op, "LogicalAnd")
        loop.cond.exit.set_input(0, functools.reduce(both, kept))
    return dropped


def _small_constant(value: Value) -> Tensor | None:
    tensor = value.constant()
    return tensor if tensor and tensor.is_small else None


def _is_read(loop: Loop, slot: int) -> bool:
    """Whether anything uses a slot's parameters, apart from passing them on in that slot."""
    param = loop.body.params[slot]
    passes = int(loop.body.results[slot] is param)
    return bool(
        loop.cond.params[slot].users
        or param.users.keys() - {loop.body.exit}
        or loop.body.results.count(param) > passes
    )


def _pass_through(loop: Loop, slot: int) -> None:
    loop.body.exit.add_controls([loop.body.results[slot].node])
    set_result(loop, slot, loop.body.params[slot])


def _simplify_invariants(loop: Loop) -> int:
    # Results that wait for the body's effects hold back the next iteration; the counter will do.
    if not has_counter(loop):
        return 0
    changed = 0
    for slot, operand in enumerate(loop.operands):
        constant, result = _small_constant(operand), loop.body.results[slot]
        if not loop.is_invariant(slot) and not (constant and constant == _small_constant(result)):
            continue
        is_indirect = result is not loop.body.params[slot]
        if is_indirect:
            _pass_through(loop, slot)
        sinks = constant is not None and _is_read(loop, slot)
        if sinks:
            for function in loop.functions:
                function.params[slot].replace_uses(Builder(function).constant(constant))
            set_result(loop, slot, loop.body.params[slot])
        changed += is_indirect or sinks
    return changed


def _merge_equal_carries(loop: Loop, effects: Effects) -> int:
    """Take slots that start equal to stay equal, and part them until the body agrees."""
    leaders = _leaders(
        [
            (_small_constant(operand) or operand.source(), param.shape)
            for operand, param in zip(loop.operands, loop.body.params, strict=True)
        ]
    )
    while len(set(leaders)) < len(leaders):
        results = _number_results(loop.body, leaders, effects)
        before, leaders = leaders, _leaders(list(zip(leaders, results, strict=True)))
        if leaders == before:
            break
    outputs = loop.node.outputs
    merged = [slot for slot, leader in enumerate(leaders) if leader != slot >= loop.reserved_slots]
    for slot in merged:
        for function in loop.functions:
            function.params[slot].replace_uses(function.params[leaders[slot]])
        outputs[slot].replace_uses(outputs[leaders[slot]])
    if merged:
        loop.remove_carries(merged)
    return len(merged)


def _leaders(keys: list[Hashable]) -> list[int]:
    """For each position, the first one with an equal key."""
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, position) for position, key in enumerate(keys)]


def _number_results(body: Function, leaders: list[int], effects: Effects) -> list[Hashable]:
    """Keys that are equal where results are, given that parameters of one leader are."""
    keys: dict[Value, Hashable] = dict(zip(body.params, leaders, strict=True))
    numbers: dict[Hashable, int] = {}
    for node in body.sorted_nodes():
        computation: Hashable = node
        if is_plain(node) and effects.of(node).is_pure:
            attrs = frozenset((key, exact(value)) for key, value in node.attrs.items())
            computation = (node.op, attrs, *(keys[value.source()] for value in node.inputs))
        number = numbers.setdefault(computation, len(numbers))
        keys.update((value, (number, value.index)) for value in node.outputs)
    return [keys[value.source()] for value in body.results]
