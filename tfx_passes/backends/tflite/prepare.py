"""The ``prepare-for-tflite`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.backends.tflite.aliases import Aliases, outlines
from tfx_passes.ir import Branch, Builder, Function, Loop, Node, Value
from tfx_passes.ir.loop_edits import set_result
from tfx_passes.ir.regions import BRANCH_OPS, LOOP_OPS
from tfx_passes.lowerings.tensors import lasting_copy
from tfx_passes.ops import traits
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import Rule, RulePass
from tfx_passes.rewriting.patterns import Op
from tfx_passes.rules import splice


@dataclass(frozen=True)
class PrepareForTflite(RulePass):
    """Copy the results that LiteRT's loops and branches would silently mix up.

        while (a, b): a, b = a + b, a    ->    while (a, b): a, b = a + b, copy(a)
        if c: y, y                       ->    if c: y, copy(y)

    A loop stores its body's results over the parameters one at a time, so it would hand on the
    new `a` in place of the old one. A branch computes each result straight into one output, so
    it would leave the other unwritten. The converter removes ops that do nothing, so a result
    counts as its operand unless its op is known to stay. A branch's result that follows from
    shapes alone would be computed ahead and then lost, so it is made to wait for the condition.
    """

    name = "prepare-for-tflite"

    def rules(self, context: Context) -> Iterator[Rule]:
        yield Rule(Op(LOOP_OPS), _copy_moved_carries, "carries copied", if_protected="rewrite")
        yield Rule(Op(BRANCH_OPS), _copy_in_each_side, "results copied", if_protected="rewrite")


def _copy_in_each_side(node: Node, context: Context) -> int:
    return _delay_shapes(Branch(node)) + sum(map(_copy_repeats, Branch(node).functions))


def _delay_shapes(branch: Branch) -> int:
    early = [[] if branch.is_case else _slots_from_shapes(f) for f in branch.functions]
    if not any(early):
        return 0
    slot = branch.capture(splice(Builder(branch.node.function, "taken"), _side, branch.selector))
    for number, (function, slots) in enumerate(zip(branch.functions, early, strict=True)):
        for result in slots:
            operands = function.results[result], function.params[slot], number
            function.exit.set_input(
                result, splice(Builder(function, "delayed"), _delayed, *operands)
            )
    return sum(map(len, early))


def _slots_from_shapes(function: Function) -> list[int]:
    from_entries, from_shapes = {param.node for param in function.params}, set()
    for node in function.sorted_nodes():
        before = {value.node for value in node.inputs}
        if node.op in traits.SHAPE_QUERIES | traits.FILLED_LIKE:
            from_shapes.add(node)
        elif before & from_entries:
            from_entries.add(node)
        elif before & from_shapes:
            from_shapes.add(node)
    return [slot for slot, value in enumerate(function.results) if value.node in from_shapes]


def _side(selector: tf.Tensor) -> tf.Tensor:
    """0 for the first branch, and 1 for the second."""
    is_true = tf.size(selector) > 0 if selector.shape.rank else tf.cast(selector, tf.bool)
    return 1 - tf.cast(is_true, tf.int32)


def _delayed(x: tf.Tensor, side: tf.Tensor, own_side: int) -> tf.Tensor:
    return tf.gather(tf.expand_dims(x, 0), side - own_side)


def _copy_moved_carries(node: Node, context: Context) -> int:
    loop = Loop(node)
    body = loop.body
    changing = {param for slot, param in enumerate(body.params) if not loop.is_invariant(slot)}
    aliases = Aliases(body, changing)
    moved = [
        slot
        for slot, result in enumerate(body.results)
        if _is_tensor(result) and aliases.of(result) & changing - {body.params[slot]}
    ]
    for slot in moved:
        set_result(loop, slot, splice(Builder(body, "moved"), lasting_copy, body.results[slot]))
    return len(moved)


def _copy_repeats(function: Function) -> int:
    aliases = Aliases(function, set(function.params))
    outline = outlines(function)
    earlier: list[tuple[Value, set[Value], int]] = []  # With what it may be, and its copies.
    for slot, result in enumerate(function.results):
        own = aliases.of(result) if _is_tensor(result) else set()
        own = {value for value in own if value.node in function.nodes and not value.constant()}
        if not own:
            continue
        depth = 0
        for other, others, copies in earlier:
            is_alike = other.dtype == result.dtype and other.shape.is_compatible_with(result.shape)
            if own & others or (is_alike and outline[other] == outline[result]):
                depth = max(depth, copies + 1)
        earlier.append((result, own, depth))
        # Each is a copy of a copy, since the converter would merge equal ones.
        for _ in range(depth):
            result = splice(Builder(function, "repeated"), lasting_copy, result)
        function.exit.set_input(slot, result)
    return sum(copies > 0 for *_, copies in earlier)


def _is_tensor(value: Value) -> bool:
    return value.dtype not in (tf.resource, tf.variant)
