"""Induction variables, and upper bounds on trip counts and on the integers in loops."""

from collections.abc import Iterator
from functools import partial, reduce

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.quantities import Quantity, combine
from tfx_passes.analysis.shapes import Dim, Shapes, Symbol
from tfx_passes.ir import Loop, Value, region_of
from tfx_passes.ops.operands import COMPARISONS

# People pass such a `maximum_iterations` to mean "no limit".
_EFFECTIVELY_UNBOUNDED = 2**24


class Counting:
    """Answers are in terms of numbers that XLA knows while compiling; None means unknown."""

    def __init__(self, shapes: Shapes, calls: CallGraph) -> None:
        self._shapes = shapes
        self._calls = calls
        self._trips: dict[Loop, Quantity | None] = {}

    def split_offset(self, value: Value) -> tuple[Value, int]:
        """``value`` as another value of the same function plus a constant."""
        offset = 0
        while True:
            value = value.source()
            node = value.node
            if node.op not in ("Add", "AddV2", "Sub") or self._shapes[value].dims != ():
                return value, offset
            left, right = (self._shapes[operand].scalar for operand in node.inputs)
            if isinstance(right, int):
                value, offset = node.inputs[0], offset + (-right if node.op == "Sub" else right)
            elif isinstance(left, int) and node.op != "Sub":
                value, offset = node.inputs[1], offset + left
            else:
                return value, offset

    def origin(self, value: Value) -> tuple[Value, int]:
        """Like ``split_offset``, but also out of regions, and through widening casts."""
        total = 0
        while True:
            value, offset = self.split_offset(value)
            total += offset
            function, node = value.node.function, value.node
            region = self._calls.parent(function) if node not in function.nodes else None
            if node.op == "Cast" and node.inputs[0].dtype.is_integer and value.dtype.size >= 4:
                value = node.inputs[0]
                continue
            if region is None:
                return value, total
            slot = function.params.index(value)
            if isinstance(region, Loop) and not region.is_invariant(slot):
                return value, total
            value = region.operands[slot]

    def step(self, loop: Loop, slot: int) -> int | None:
        """What each iteration adds to a carry, if that is a constant."""
        base, offset = self.split_offset(loop.body.results[slot])
        return offset if base is loop.body.params[slot] else None

    def exact(self, value: Value) -> Dim | None:
        scalar = self._shapes[value].scalar
        return None if isinstance(scalar, Symbol) and scalar.runtime else scalar

    def counts_from_zero(self, loop: Loop, slot: int) -> bool:
        return self.step(loop, slot) == 1 and self._shapes[loop.operands[slot]].scalar == 0

    def exact_trips(self, loop: Loop) -> Dim | None:
        """``n``, if all that the condition asks is whether a count from zero is below it."""
        limits = set()
        for test in conjuncts(loop.cond.results[0]):
            if test.node.op != "Less" or test.node.inputs[0].source() not in loop.cond.params:
                return None
            if not self.counts_from_zero(
                loop, loop.cond.params.index(test.node.inputs[0].source())
            ):
                return None
            limits.add(self.exact(test.node.inputs[1]))
        return limits.pop() if len(limits) == 1 else None

    def most_trips(self, loop: Loop) -> Quantity | None:
        if loop not in self._trips:
            self._trips[loop] = None  # A bound that needs itself is no bound.
            limits = (self._trips_by(loop, test) for test in conjuncts(loop.cond.results[0]))
            known = [
                limit
                for limit in limits
                if limit is not None
                and not (isinstance(limit, int) and limit > _EFFECTIVELY_UNBOUNDED)
            ]
            if known:
                self._trips[loop] = combine(
                    "Maximum", reduce(partial(combine, "Minimum"), known), 0
                )
        return self._trips[loop]

    def _trips_by(self, loop: Loop, test: Value) -> Quantity | None:
        """The bound from one comparison of an induction variable with a limit."""
        if test.node.op not in COMPARISONS:
            return None
        smaller, inclusive = COMPARISONS[test.node.op]
        for side in (0, 1):
            base, offset = self.split_offset(test.node.inputs[side])
            if base not in loop.cond.params:
                continue
            slot = loop.cond.params.index(base)
            step, start, limit = (
                self.step(loop, slot),
                loop.operands[slot],
                test.node.inputs[1 - side],
            )
            if not step or (step > 0) != (side == smaller):
                continue
            high, low = (limit, start) if step > 0 else (start, limit)
            most, least = self.most(high), self.exact(low)
            if most is not None and least is not None:
                slack = inclusive + (-offset if step > 0 else offset) + abs(step) - 1
                distance = combine("AddV2", combine("Sub", most, least), slack)
                return combine("FloorDiv", distance, abs(step))
        return None

    def most(self, value: Value) -> Quantity | None:
        """An upper bound on an integer scalar."""
        if (known := self.exact(value)) is not None:
            return known
        base, offset = self.origin(value)
        bound: Quantity | None = self.exact(base)
        if bound is None:
            bound = self._most_of_base(base)
        return None if bound is None else combine("AddV2", bound, offset)

    def _most_of_base(self, value: Value) -> Quantity | None:
        node, function = value.node, value.node.function
        if node.op in ("Minimum", "Maximum"):
            bounds = [bound for operand in node.inputs if (bound := self.most(operand)) is not None]
            enough = len(bounds) >= (1 if node.op == "Minimum" else 2)
            return reduce(partial(combine, node.op), bounds) if enough else None
        if node in function.nodes:
            loop, slot, in_body = region_of(node), value.index, False
        else:
            loop, slot = self._calls.parent(function), function.params.index(value)
            in_body = isinstance(loop, Loop) and function is loop.body
        if not isinstance(loop, Loop) or (step := self.step(loop, slot)) is None:
            return None
        start = self.most(loop.operands[slot])
        if start is None or step <= 0:
            return start
        trips = self.most_trips(loop)
        if trips is None:
            return None
        return combine("AddV2", start, combine("Mul", combine("Sub", trips, int(in_body)), step))


def conjuncts(predicate: Value) -> Iterator[Value]:
    pending = [predicate]
    while pending:
        value = pending.pop().source()
        if value.node.op == "LogicalAnd":
            pending += value.node.inputs
        else:
            yield value
