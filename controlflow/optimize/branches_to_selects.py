"""The ``branches-to-selects`` pass."""

import functools
from dataclasses import dataclass

import tensorflow as tf

from controlflow.optimize.region_pass import (
    Analyses,
    RegionPass,
    is_left_to_executor,
    is_plain,
)
from controlflow.optimize.speculate import Speculator, needs_shield
from tfx_passes.analysis import costs
from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.speculation import may_fail, promises_no_more, same_dims
from tfx_passes.ir import Branch, Builder, Cloner, Function, Loop, Value
from tfx_passes.passes.cleanup.inline import inline_function
from tfx_passes.rewriting.context import Context

# What SelectV2 has kernels for, in XLA too.
_SELECTABLE = frozenset({
    tf.bool, tf.int32, tf.int64, tf.bfloat16, tf.float16, tf.float32, tf.float64, tf.complex64,
    tf.complex128,
})  # fmt: skip


@dataclass(frozen=True)
class BranchesToSelects(RegionPass[Branch]):
    """Compute both sides of an If and select between their results.

        y = if p: x + 1 else: -x    ->    y = where(p, x + 1, -x)

    Both sides must give the same shapes, have no effects and be unable to fail. The side that is
    not taken adds nothing to gradients, not even NaN. With `if-faster`, only branches in loops
    are converted, and only if both sides together cost about as much as branching does.
    """

    name = "branches-to-selects"
    kind = Branch

    if_faster: bool = False

    def rewrite(self, branch: Branch, analyses: Analyses, context: Context) -> None:
        if self.if_faster and not _is_in_loop(branch, analyses):
            return
        reason = _why_not(branch, analyses)
        if reason is None and self.if_faster and not _pays(branch, analyses):
            reason = "computing both sides would be slower"
        if reason:
            context.declined(branch.node, reason)
        else:
            inline_function(
                branch.node, _both_sides(branch, analyses), branch.node.inputs, Effects()
            )
            context.changed("branches converted")


def _is_in_loop(branch: Branch, analyses: Analyses) -> bool:
    around = analyses.calls.enclosing(branch.node.function)
    loop = next((region for region in around if isinstance(region, Loop)), None)
    return loop is not None and is_left_to_executor(loop, analyses)


def _why_not(branch: Branch, analyses: Analyses) -> str | None:
    shapes = analyses.shapes
    if branch.is_case:
        return "it has more than two sides; run 'case-to-if' first"
    if branch.selector.dtype is not tf.bool or shapes[branch.selector].dims != ():
        return "its predicate is not known to be a boolean scalar"
    for function in branch.functions:
        for param, operand in zip(function.params, branch.operands, strict=True):
            if not promises_no_more(param, shapes[operand]):
                return f"one side assumes a shape for {operand.name!r}"
        for node in function.nodes:
            effect = analyses.effects.of(node)
            if effect.must_run or effect.varies or not is_plain(node):
                return f"{node.name!r} has to run only on its side"
            if may_fail(node, shapes):
                return f"{node.name!r} could fail on the side that is not taken"
    for pair in zip(*(function.results for function in branch.functions), strict=True):
        if pair[0].dtype not in _SELECTABLE:
            return f"it gives a {pair[0].dtype.name}, which cannot be selected"
        if not same_dims(shapes[value] for value in pair):
            return "its sides may give different shapes"
    return None


def _pays(branch: Branch, analyses: Analyses) -> bool:
    nodes = [node for function in branch.functions for node in function.nodes]
    if not all(analyses.shapes[v].shape.is_fully_defined() for n in nodes for v in n.outputs):
        return False
    shielded = sum(
        any(needs_shield(node, analyses.differentiated(function)) for node in function.nodes)
        for function in branch.functions
    )
    both = analyses.costs.of_all(node for node in nodes if node.op != "Identity")
    selects = costs.DISPATCH * (len(branch.node.outputs) + shielded)
    return both + selects <= analyses.costs.of(branch.node)


def _both_sides(branch: Branch, analyses: Analyses) -> Function:
    both = Function("both_sides")
    predicate, *params = map(both.add_param_like, branch.node.inputs)
    builder = Builder(both)

    @functools.cache
    def is_taken(side: int) -> Value:
        return builder.op("LogicalNot", predicate) if side else predicate

    results = []
    for side, function in enumerate(branch.functions):
        cloner = Cloner(both, dict(zip(function.params, params, strict=True)))
        taken = functools.partial(is_taken, side)
        Speculator(cloner, analyses.differentiated(function), taken).clone(function.sorted_nodes())
        results.append(map(cloner.value, function.results))
    both.exit.set_inputs(
        builder.op("SelectV2", predicate, *pair) for pair in zip(*results, strict=True)
    )
    return both
