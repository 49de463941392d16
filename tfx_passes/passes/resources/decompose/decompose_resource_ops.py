"""The ``decompose-resource-ops`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfx_passes.analysis.aliases import Aliases
from tfx_passes.ir import Node
from tfx_passes.passes.resources.decompose.races import settle_races
from tfx_passes.passes.resources.decompose.rewrite import (
    SAME_VARIABLE,
    decompose,
    variables_of,
    why_not_decomposable,
)
from tfx_passes.passes.resources.decompose.table import DECLINED, FORMULAS
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass
from tfx_passes.rewriting.passes import structured_functions
from tfx_passes.rewriting.patterns import Op


@dataclass(frozen=True)
class DecomposeResourceOps(RulePass):
    """Turn each composite op on variables into reads, ops on tensors, and assignments.

        assign_add(v, x)              ->    assign(v, read(v) + x)
        y = resource_gather(v, i)     ->    y = gather(read(v), i)
        apply_momentum(v, m, ...)     ->    m1 = read(m) * decay + g; assign(m, m1); assign(v, ...)

    That is increments, gathers, scatters, slice assignments, counters, random generators and the
    fused optimizers, dense and sparse, on resource and TF1 reference variables. Repeated indices
    are applied one after another, as on a CPU. The new ops are those that TFLite, tf2onnx and XLA
    all take.

    An update is no longer atomic. Those that run together are put in order, but do not call the
    result from several threads at once. A sparse update copies its variable.
    """

    name = "decompose-resource-ops"

    def rules(self, context: Context) -> Iterator[Rule]:
        module = context.module
        functions = structured_functions(module, context)
        aliases = Aliases(module)
        reasons = {
            node: _why_not(node, aliases)
            for function in functions
            for node in function.nodes
            if node.op in FORMULAS or node.op in DECLINED
        }
        chosen = {node for node, reason in reasons.items() if reason is None}
        reasons |= settle_races(module, chosen, aliases)

        def rewrite(node: Node, context: Context) -> bool:
            if reasons[node]:
                raise DeclineError(f"{node.op} stays: {reasons[node]}")
            if node.op.endswith("CountUpTo"):
                context.note(
                    f"at its limit, {node.name!r} now fails an assertion (InvalidArgumentError, "
                    "not OutOfRangeError)"
                )
            decompose(node)
            return True

        # The node itself becomes the last assignment, so whoever names it still finds it.
        composite = Op(None, where=reasons.__contains__)
        yield Rule(composite, rewrite, "ops decomposed", if_protected="rewrite")


def _why_not(node: Node, aliases: Aliases) -> str | None:
    if reason := why_not_decomposable(node):
        return reason
    return SAME_VARIABLE if aliases.may_overlap(variables_of(node)) else None
