"""The ``forward-list-values`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.quantities import Measurer
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.ir import Builder, Node, Value
from tfx_passes.ops.lists import SINGLE_READS
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import Rule, RulePass
from tfx_passes.rewriting.patterns import Op


@dataclass(frozen=True)
class ForwardListValues(RulePass):
    """Compute a shape where it is needed, instead of reading it from a list that holds only it.

        while ...: push(l, shape(h));  while ...: reshape(g, pop(l))    ->    reshape(g, [b, 6])

    A loop's gradient saves the shapes of every iteration, although they rarely change. XLA needs
    them while compiling, so it cannot take them from a list.
    """

    name = "forward-list-values"

    def rules(self, context: Context) -> Iterator[Rule]:
        if not any(_reads_integers(n) for f in context.module.functions() for n in f.nodes):
            return
        is_fixed = context.needs.fixed_shapes
        shapes, measurer = Shapes(context.module, is_fixed), Measurer(context.calls, is_fixed)

        def forward(node: Node, context: Context) -> int:
            count = 0
            for value in filter(_is_used_integer, node.outputs):
                fact = shapes[value]
                if fact.contents is not None and all(measurer.can(e, node) for e in fact.contents):
                    builder = Builder(node.function, node.name, controls=[node])
                    value.replace_uses(builder.identity(measurer.like(fact, value.dtype, node)))
                    count += 1
            return count

        yield Rule(Op(SINGLE_READS), forward, "values forwarded", if_protected="skip")


def _reads_integers(node: Node) -> bool:
    return node.op in SINGLE_READS and any(map(_is_used_integer, node.outputs))


def _is_used_integer(value: Value) -> bool:
    return bool(value.users) and value.dtype in (tf.int32, tf.int64)
