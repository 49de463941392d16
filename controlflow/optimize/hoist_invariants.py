"""The ``hoist-invariants`` pass."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from controlflow.optimize.counted import Trips
from controlflow.optimize.invariants import Invariants
from controlflow.optimize.region_pass import Analyses, RegionPass, is_left_to_executor
from tfx_passes.analysis import costs
from tfx_passes.analysis.effects import is_handle
from tfx_passes.ir import Builder, Loop, Node, Value
from tfx_passes.rewriting.context import Context

_Judge = Callable[[list[Value]], bool]


@dataclass(frozen=True)
class HoistInvariants(RegionPass[Loop]):
    """Move work that no iteration changes out of a loop.

        while i < n: y = f(w); ...    ->    y = f(w); while i < n: ...

    An op that could fail moves only if the loop is sure to run and has no effects. A variable is
    read before the loop if nothing in the loop can write it, so the loop no longer sees what
    another thread writes meanwhile. With `if-faster`, work moves only if it costs more than
    carrying its result through the loop.
    """

    name = "hoist-invariants"

    if_faster: bool = False

    def rewrite(self, loop: Loop, analyses: Analyses, context: Context) -> None:
        if self.if_faster and not is_left_to_executor(loop, analyses):
            return
        invariants = Invariants(Trips(loop, analyses), analyses)
        for node, reason in invariants.stuck.items():
            if not self.if_faster and node.inputs:
                context.declined(node, reason)
        judge = _cost_model(invariants, analyses) if self.if_faster else lambda used: True
        values = _wanted(invariants, judge)
        for value, outer in zip(values, invariants.before_loop(values), strict=True):
            function = value.node.function
            param = function.params[loop.capture(invariants.as_operand(value, outer))]
            # Effects may have been ordered through the node.
            value.replace_uses(Builder(function, controls=[value.node]).identity(param))
            if value.dtype.is_integer:  # XLA may need it while compiling, as a shape.
                loop.node.attrs["_xla_propagate_compile_time_consts"] = True
        context.changed("values hoisted", len(values))


def _wanted(invariants: Invariants, is_worth_carrying: _Judge) -> list[Value]:
    """The invariant values that the rest of the loop is to get as operands."""
    staying: set[Node] = set()
    wanted = []
    for node in reversed(invariants.movable):
        used = [
            value
            for value in node.outputs
            if any(user in staying or user not in invariants.movable for user in value.users)
        ]
        is_work = node.op not in ("Const", "Identity")
        if used and is_work and not any(map(is_handle, used)) and is_worth_carrying(used):
            wanted += used
        elif used:
            staying.add(node)
    return wanted[::-1]


def _cost_model(invariants: Invariants, analyses: Analyses) -> _Judge:
    saved: dict[Node, float] = {}
    for node in invariants.movable:
        saved[node] = analyses.costs.of(node) + sum(saved.get(v.node, 0) for v in node.inputs)

    def pays(used: list[Value]) -> bool:
        node = used[0].node
        if node.function is invariants.loop.cond:  # It may be what keeps the loop uncounted.
            return node.op == "ReadVariableOp" or saved[node] > 4 * costs.CARRY
        # A list is updated in place only if it is not shared, and XLA has to see shapes.
        if any(value.dtype is tf.variant or value.dtype.is_integer for value in used):
            return False
        return saved[node] > 2 * costs.CARRY * len(used)

    return pays
