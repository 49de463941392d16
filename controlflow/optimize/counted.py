"""How often a loop runs, where its condition only compares induction variables with limits."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from controlflow.optimize.region_pass import Analyses
from tfx_passes.analysis.shapes import Symbol
from tfx_passes.analysis.trip_counts import conjuncts
from tfx_passes.ir import Builder, Cloner, Loop, Value, ancestors
from tfx_passes.ops.operands import COMPARISONS
from tfx_passes.rules import splice

_INDEX_TYPES = (tf.int32, tf.int64)


class Linear(NamedTuple):
    """``plus - minus + constant``, where the first two are known only at run time, or absent."""

    plus: Symbol | Value | None
    constant: int
    minus: Symbol | Value | None = None

    @property
    def is_static(self) -> bool:
        return self.plus is None and self.minus is None

    def shifted(self, offset: int) -> Linear:
        return self._replace(constant=self.constant + offset)

    def exceeds(self, other: Linear) -> int | None:
        """By how much, if that is a constant."""
        is_alike = self.plus is other.plus and self.minus is other.minus
        return self.constant - other.constant if is_alike else None


class Induction(NamedTuple):
    """An integer that is ``first + step * i`` in iteration ``i``."""

    slot: int
    first: Linear
    step: int


@dataclass(frozen=True)
class Bound:
    """A test in the condition that passes ``ceil(distance / stride)`` times."""

    test: Value
    distance: Linear
    stride: int

    @property
    def static(self) -> int | None:
        trips = max(0, -(-self.distance.constant // self.stride))
        return trips if self.distance.is_static else None

    def implies(self, other: Bound) -> bool:
        if self.static is not None and other.static is not None:
            return self.static <= other.static
        excess = other.distance.exceeds(self.distance)
        return excess is not None and excess >= 0 and self.stride >= other.stride


def linear(value: Value, analyses: Analyses) -> Linear:
    if (constant := value.constant()) and constant.shape == ():  # It may be newer than `shapes`.
        return Linear(None, int(constant.numpy()))
    if isinstance(number := analyses.shapes[value].scalar, int):
        return Linear(None, number)
    base, offset = analyses.counting.origin(value)
    symbol = analyses.shapes[base].scalar
    return Linear(symbol if isinstance(symbol, Symbol) else base, offset)


def induction(loop: Loop, value: Value, analyses: Analyses) -> Induction | None:
    """How a value of the condition or the body counts, if it does."""
    base, offset = analyses.counting.split_offset(value)
    params = value.node.function.params
    if base.node in value.node.function.nodes or base.dtype not in _INDEX_TYPES:
        return None
    slot = params.index(base)
    step = analyses.counting.step(loop, slot)
    if not step or analyses.shapes[base].dims != ():
        return None
    return Induction(slot, linear(loop.operands[slot], analyses).shifted(offset), step)


class Trips:
    """The tests of a loop's condition, without those that others imply."""

    def __init__(self, loop: Loop, analyses: Analyses) -> None:
        self.loop = loop
        self._analyses = analyses
        self.bounds: list[Bound] = []
        self.other_tests: list[Value] = []
        (result,) = loop.cond.results
        # Whether the condition may be evaluated more or less often than it was.
        self.is_pure = (
            analyses.effects.of_function(loop.cond).is_pure
            and result.dtype is tf.bool
            and analyses.shapes[result].dims == ()
        )
        self._never = False
        for test in dict.fromkeys(conjuncts(result)) if self.is_pure else ():
            if constant := test.constant():
                self._never |= not constant.numpy()
            elif not (bound := self._bound(test)):
                self.other_tests.append(test)
            elif not any(other.implies(bound) for other in self.bounds):
                self.bounds = [*(b for b in self.bounds if not bound.implies(b)), bound]
                self._never |= bound.static == 0

    @property
    def is_counted(self) -> bool:
        """Whether the number of iterations can be computed before the first."""
        return self._never or (bool(self.bounds) and not self.other_tests)

    @property
    def static(self) -> int | None:
        if self._never:
            return 0
        return self.bounds[0].static if self.is_counted and len(self.bounds) == 1 else None

    @property
    def linear(self) -> Linear | None:
        """The count, except that a negative one means zero."""
        if self.static is not None:
            return Linear(None, self.static)
        is_simple = self.is_counted and len(self.bounds) == 1 and self.bounds[0].stride == 1
        return self.bounds[0].distance if is_simple else None

    @property
    def is_sized(self) -> bool:
        """Whether the count follows from the inputs' shapes, as XLA needs of a size."""
        count = self.linear
        return count is not None and all(
            term is None or (isinstance(term, Symbol) and not term.is_entry and not term.runtime)
            for term in (count.plus, count.minus)
        )

    @functools.cached_property
    def _first_test(self) -> Cloner:
        """A copy of the condition before the loop, on the initial values."""
        node, cond = self.loop.node, self.loop.cond
        cloner = Cloner(node.function, dict(zip(cond.params, node.inputs, strict=True)), "first/")
        for copy in cloner.clone(cond.nodes):
            copy.add_controls(() if copy.op == "Const" else node.controls)
        return cloner

    def build_runs(self) -> Value:
        """Whether there is a first iteration. The condition must be pure."""
        return self._first_test.value(self.loop.cond.results[0])

    def build_count(self) -> Value:
        """The count of a counted loop, as an int32 that stops at its largest value."""
        node = self.loop.node
        builder = Builder(node.function, f"{node.name}/trips", node.device)
        if self.static is not None:
            return builder.constant(min(self.static, tf.int32.max))
        counts = []
        for bound in self.bounds:
            smaller, inclusive = COMPARISONS[bound.test.node.op]
            sides = [self._first_test.value(value) for value in bound.test.node.inputs]
            low, high = sides[smaller], sides[1 - smaller]
            starts_at_zero = self._analyses.shapes[low].scalar == 0
            if starts_at_zero and bound.stride == 1 and not inclusive and low.dtype is tf.int32:
                counts.append(builder.op("Maximum", high, builder.constant(0)))
            else:
                counts.append(splice(builder, _steps_between, low, high, bound.stride, inclusive))
        return functools.reduce(functools.partial(builder.op, "Minimum"), counts)

    def _bound(self, test: Value) -> Bound | None:
        if test.node.op not in COMPARISONS:
            return None
        smaller, inclusive = COMPARISONS[test.node.op]
        for side, (moving, limit) in enumerate((test.node.inputs, test.node.inputs[::-1])):
            counter = induction(self.loop, moving, self._analyses)
            if counter and (counter.step > 0) == (side == smaller) and self._is_invariant(limit):
                ends = counter.first, linear(limit, self._analyses)
                low, high = ends if counter.step > 0 else ends[::-1]
                constant = high.constant - low.constant + inclusive
                cancels = high.plus is low.plus
                distance = (
                    Linear(None, constant) if cancels else Linear(high.plus, constant, low.plus)
                )
                return Bound(test, distance, abs(counter.step))
        return None

    def _is_invariant(self, value: Value) -> bool:
        needed, params = ancestors([value.node]), enumerate(self.loop.cond.params)
        return all(self.loop.is_invariant(slot) for slot, param in params if param.node in needed)


def _steps_between(low: tf.Tensor, high: tf.Tensor, stride: int, inclusive: bool) -> tf.Tensor:
    low, high = tf.cast(low, tf.int64), tf.cast(high, tf.int64)
    most = tf.constant(tf.int32.max, tf.int64)
    room = high - low - int(not inclusive)  # Negative for an overflow, too.
    steps = tf.where(room < 0, most, tf.minimum(room // stride, most - 1) + 1)
    runs = low <= high if inclusive else low < high
    return tf.cast(tf.where(runs, steps, tf.zeros_like(steps)), tf.int32)
