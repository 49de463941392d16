"""The ``bound-ranges`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from controlflow.tensor_lists.xla_ops import guarded
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.quantities import Measurer, combine
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.analysis.trip_counts import Counting
from tfx_passes.ir import Loop, Node, region_of
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass, has_op
from tfx_passes.rewriting.patterns import Op
from tfx_passes.rules import replace_by_rule


@dataclass(frozen=True)
class BoundRanges(RulePass):
    """Give XLA a bound for a range whose end a loop computes.

        range(n), with n counted by a loop    ->    range(bound)[:n]

    The bound is derived from the trip count where that is possible, and is otherwise `capacity`,
    which is an error to exceed at run time.
    """

    name = "bound-ranges"
    users_first = True  # So that the operands of each range are still those that were analysed.

    def rules(self, context: Context) -> Iterator[Rule]:
        if not has_op(context.module, {"Range"}):
            return
        calls = context.calls
        counting = Counting(Shapes(context.module, stable_carries=True), calls)
        measurer = Measurer(calls, replay=True)

        def bound(node: Node, context: Context) -> bool:
            start, most = counting.exact(node.inputs[0]), counting.most(node.inputs[1])
            length = None if start is None or most is None else combine("Sub", most, start)
            if length is not None and measurer.can(length, node):
                size, is_guarded = measurer.build(combine("Maximum", length, 1), node), False
            elif context.capacity is not None:
                size, is_guarded = measurer.build(context.capacity, node), True
            else:
                raise DeclineError(
                    "its length has no bound, which XLA cannot compile; give one with --capacity=N"
                )
            replace_by_rule(node, _cut_range, size, is_guarded)
            return True

        counted = Op("Range", where=lambda node: _ends_by_a_loop(node, counting, calls))
        yield Rule(counted, bound, "ranges bounded", if_protected="skip")


def _ends_by_a_loop(node: Node, counting: Counting, calls: CallGraph) -> bool:
    _, limit, delta = node.inputs
    if counting.exact(delta) != 1 or counting.exact(limit) is not None:
        return False
    source = counting.origin(limit)[0].node
    is_param = source not in source.function.nodes
    return isinstance(calls.parent(source.function) if is_param else region_of(source), Loop)


def _cut_range(
    start: tf.Tensor, limit: tf.Tensor, _: tf.Tensor, bound: tf.Tensor, is_guarded: bool
) -> tf.Tensor:
    count = tf.maximum(tf.cast(limit - start, tf.int32), 0)
    count = guarded(count, count <= bound) if is_guarded else count
    return (start + tf.cast(tf.range(bound), start.dtype))[:count]
